// gpuhost for C++17: handles that free themselves, errors as exceptions, typed buffers, and lambdas.
// Each class has `get()` for the functions of gpuhost.h, whose rules for threads hold here too.

#ifndef GPUHOST_HPP
#define GPUHOST_HPP

#include <cstdint>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "gpuhost.h"

namespace gpuhost {

// A call that has failed.
class Error : public std::runtime_error {
public:
    explicit Error(const gpuhost_error &it)
        : runtime_error(it.message), status(it.status), advice(it.advice ? it.advice : ""), log(it.log ? it.log : "") {}

    gpuhost_status status;
    std::string advice, log;
};

// Throws the error of a function of gpuhost.h.
inline void check(gpuhost_status status) {
    if (status != GPUHOST_OK) throw Error(*gpuhost_last_error());
}

// The items of one of the library's lists, which end with a null pointer, for a range `for`.
template <class T> std::vector<const T *> each(const T *const *list) {
    std::vector<const T *> items;
    while (*list) items.push_back(*list++);
    return items;
}

// A request whose every field has its default.
struct Request : gpuhost_request {
    Request() : gpuhost_request{} { size = sizeof(gpuhost_request); }
    // Named work, which goes where it has proved fastest.
    Request(const char *name, std::uint64_t count) : Request() { work = name, work_size = count; }
};

// The work-items of a launch, in one to three dimensions.
struct Grid : gpuhost_grid {
    Grid(size_t x) : gpuhost_grid{{x, 0, 0}, {}, {}} {}
    Grid(size_t x, size_t y) : gpuhost_grid{{y ? x : 0, y, 0}, {}, {}} {}
    Grid(size_t x, size_t y, size_t z) : gpuhost_grid{{y && z ? x : 0, y, z}, {}, {}} {}
    Grid &in_groups(size_t x, size_t y = 0, size_t z = 0) { return local[0] = x, local[1] = y, local[2] = z, *this; }
};

// Local memory for this many values, and a sampler with flags of gpuhost.h, as arguments.
template <class T> struct Local { size_t count; };
struct Sampler { std::uint32_t flags = 0; };

namespace detail {

template <class T, void (*Free)(T *)> class Handle {
public:
    T *get() const { return handle.get(); }
    const T *operator->() const { return get(); }

    // Takes what a function gives through its last parameter.
    template <class Function, class... Given> explicit Handle(Function *function, Given... given) {
        T *made = nullptr;
        check(function(given..., &made));
        handle.reset(made);
    }

private:
    struct Deleter { void operator()(T *it) const { Free(it); } };
    std::unique_ptr<T, Deleter> handle;
};

template <class T> constexpr gpuhost_type type_of() {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>, "a device takes plain values and buffers");
    if (std::is_same_v<T, float>) return GPUHOST_F32;
    if (std::is_same_v<T, double>) return GPUHOST_F64;
    if (!std::is_integral_v<T> || std::is_same_v<T, bool>) return GPUHOST_BYTES;
    const bool is_signed = std::is_signed_v<T> || std::is_same_v<T, char>;
    return (sizeof(T) == 1 ? GPUHOST_I8 : sizeof(T) == 2 ? GPUHOST_I16 : sizeof(T) == 4 ? GPUHOST_I32 : GPUHOST_I64) + !is_signed;
}

// A count too large to be true stays too large.
template <class T> size_t bytes(size_t count) { return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T); }

}  // namespace detail

using State = detail::Handle<gpuhost_state, gpuhost_state_free>;
using Outcome = detail::Handle<gpuhost_outcome, gpuhost_outcome_free>;

// A read that goes on while you do something else.
template <class T> class Download : public detail::Handle<gpuhost_download, gpuhost_download_free> {
public:
    Download(const gpuhost_buffer *buffer, size_t count)
        : Handle(gpuhost_buffer_download, buffer, size_t{0}, count * sizeof(T)), count(count) {}
    bool is_done() const { return gpuhost_download_is_done(get()); }
    std::vector<T> wait() {
        std::vector<T> values(count);
        check(gpuhost_download_wait(get(), values.data(), count * sizeof(T)));
        return values;
    }

private:
    size_t count;
};

// Values on a device. Its positions and sizes count values.
template <class T> class Buffer : public detail::Handle<gpuhost_buffer, gpuhost_buffer_free> {
public:
    Buffer(const gpuhost_context *gpu, const T *data, size_t count)
        : Handle(gpuhost_buffer_new, gpu, detail::type_of<T>(), data, detail::bytes<T>(count)), count(count) {}
    size_t size() const { return count; }
    void write(size_t at, const T *data, size_t n) const {
        check(gpuhost_buffer_write(get(), detail::bytes<T>(at), data, detail::bytes<T>(n)));
    }
    void read(size_t at, T *data, size_t n) const {
        check(gpuhost_buffer_read(get(), detail::bytes<T>(at), data, detail::bytes<T>(n)));
    }
    std::vector<T> download() const {
        std::vector<T> values(count);
        read(0, values.data(), count);
        return values;
    }
    Download<T> download_async() const { return {get(), count}; }

private:
    size_t count;
};

// A two-dimensional image on a device. These read and write all of it, from any contiguous container.
class Image : public detail::Handle<gpuhost_image, gpuhost_image_free> {
public:
    using Handle::Handle;
    template <class Pixels> void write(const Pixels &pixels) const {
        check(gpuhost_image_write(get(), nullptr, std::data(pixels), std::size(pixels) * sizeof *std::data(pixels), 0));
    }
    template <class Pixels> void read(Pixels &pixels) const {
        check(gpuhost_image_read(get(), nullptr, std::data(pixels), std::size(pixels) * sizeof *std::data(pixels), 0));
    }
};

class Kernel : public detail::Handle<gpuhost_kernel, gpuhost_kernel_free> {
public:
    using Handle::Handle;
    // Takes buffers, images, `Local`, `Sampler`, `nullptr` and values. No value is converted.
    template <class... Arguments> void launch(const Grid &grid, const Arguments &...given) const {
        const gpuhost_argument arguments[] = {argument(given)..., {}};
        check(gpuhost_launch(get(), &grid, arguments, sizeof...(given)));
    }

private:
    template <class T> static gpuhost_argument argument(const T &it) { return {GPUHOST_VALUE, detail::type_of<T>(), &it, sizeof it}; }
    template <class T> static gpuhost_argument argument(const Buffer<T> &it) { return {GPUHOST_BUFFER, 0, it.get(), 0}; }
    template <class T> static gpuhost_argument argument(const Local<T> &it) { return {GPUHOST_LOCAL, 0, nullptr, detail::bytes<T>(it.count)}; }
    static gpuhost_argument argument(std::nullptr_t) { return {GPUHOST_BUFFER, 0, nullptr, 0}; }
    static gpuhost_argument argument(const Image &it) { return {GPUHOST_IMAGE, 0, it.get(), 0}; }
    static gpuhost_argument argument(Sampler it) { return {GPUHOST_SAMPLER, it.flags, nullptr, 0}; }
};

class Program : public detail::Handle<gpuhost_program, gpuhost_program_free> {
public:
    using Handle::Handle;
    Kernel kernel(const char *name) const { return Kernel(gpuhost_kernel_new, get(), name); }
};

// An open device. It borrows its context from a lease, or from `run`.
class Gpu {
public:
    explicit Gpu(const gpuhost_context *context) : context(context) {}
    const gpuhost_context *get() const { return context; }
    Program build(const char *source) const { return Program(gpuhost_build, context, source); }
    Program build(const gpuhost_source &source) const { return Program(gpuhost_build_from, context, &source); }
    template <class T> Buffer<T> buffer(size_t count) const { return {context, nullptr, count}; }
    template <class Values> auto upload(const Values &values) const {
        return Buffer<std::decay_t<decltype(*std::data(values))>>(context, std::data(values), std::size(values));
    }
    Image image(gpuhost_channels channels, gpuhost_channel_type type, size_t width, size_t height) const {
        return Image(gpuhost_image_new, context, channels, type, width, height);
    }
    void finish() const { check(gpuhost_finish(context)); }

private:
    const gpuhost_context *context;
};

class Lease : public detail::Handle<gpuhost_lease, gpuhost_lease_free> {
public:
    using Handle::Handle;
    Gpu gpu() const { return Gpu(gpuhost_lease_context(get())); }
};

class Host : public detail::Handle<gpuhost_host, gpuhost_host_free> {
public:
    explicit Host(const char *application, const gpuhost_options *options = nullptr) : Handle(gpuhost_start, application, options) {}
    State state(bool waits = true) const { return State(gpuhost_get_state, get(), waits); }
    // Saves a device's id, "software", or `nullptr` for automatic.
    void choose_device(const char *id) const { check(gpuhost_choose_device(get(), id)); }
    Lease lease(const Request &request = {}) const { return Lease(gpuhost_take_lease, get(), &request); }

    // Calls `on_device(Gpu)` on each device until one manages, and else `in_software()`. An exception
    // that is not a device's fault ends that, and is thrown again from here.
    template <class OnDevice, class InSoftware>
    Outcome run(const Request &request, OnDevice on_device, InSoftware in_software) const {
        struct Work { OnDevice &on_device; InSoftware &in_software; std::exception_ptr thrown; } work{on_device, in_software, {}};
        const gpuhost_device_fn device = [](const gpuhost_context *gpu, void *user) {
            Work &it = *static_cast<Work *>(user);
            return contain(it.thrown, [&] { it.on_device(Gpu(gpu)); });
        };
        const gpuhost_software_fn software = [](void *user) {
            Work &it = *static_cast<Work *>(user);
            return contain(it.thrown, [&] { it.in_software(); });
        };
        try {
            return Outcome(gpuhost_run, get(), &request, device, software, &work);
        } catch (const Error &) {
            if (work.thrown) std::rethrow_exception(work.thrown);
            throw;
        }
    }

private:
    template <class Body> static gpuhost_status contain(std::exception_ptr &thrown, Body body) noexcept {
        try {
            body();
            return GPUHOST_OK;
        } catch (const Error &error) {
            const gpuhost_error *last = gpuhost_last_error();
            return last && last->status == error.status ? error.status : gpuhost_fail(error.status, error.what());
        } catch (...) {
            thrown = std::current_exception();
            return GPUHOST_OTHER;
        }
    }
};

}  // namespace gpuhost

#endif
