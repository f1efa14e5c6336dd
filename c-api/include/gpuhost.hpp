// gpuhost for C++17: handles that free themselves, errors as exceptions, typed buffers, and lambdas.
// Each class has `get()` for the functions of gpuhost.h, whose rules for threads hold here too.

#ifndef GPUHOST_HPP
#define GPUHOST_HPP

#include "gpuhost/host.hpp"

#endif
