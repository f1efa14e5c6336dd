// gpuhost for C++17: handles that free themselves, errors as exceptions, typed buffers, and
// lambdas.
//
// Each class has a `get()` that returns its handle, for use with the functions of gpuhost.h. That
// header's rules for threads hold here too.

#ifndef GPUHOST_HPP
#define GPUHOST_HPP

#include "gpuhost/host.hpp"

#endif
