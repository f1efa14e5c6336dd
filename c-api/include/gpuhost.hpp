// gpuhost for C++17: handles that free themselves, errors as exceptions, typed buffers, and lambdas.
// Each class has `get()` for the functions of gpuhost.h, whose rules for threads hold here too.

#ifndef GPUHOST_HPP
#define GPUHOST_HPP

#include <cstdint>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "gpuhost.h"

namespace gpuhost {

// A call that has failed. A lambda of `run` may throw one of its own.
class Error : public std::runtime_error {
public:
    Error(gpuhost_status code, const std::string &message) : runtime_error(message), status(code) {}
    explicit Error(const gpuhost_error &it)
        : runtime_error(it.message), status(it.status), advice(it.advice ? it.advice : ""), log(it.log ? it.log : "") {}

    gpuhost_status status;
    std::string advice, log;
};

// Throws the error of a function of gpuhost.h.
inline void check(gpuhost_status status) {
    if (status == GPUHOST_OK) return;
    const gpuhost_error *last = gpuhost_last_error();
    throw last && last->status == status ? Error(*last) : Error(status, "gpuhost's status " + std::to_string(status));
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
    template <class... Sizes, class = std::enable_if_t<(std::is_integral_v<Sizes> && ...)>>
    Grid(Sizes... sizes) : gpuhost_grid{sizeof...(sizes), {static_cast<size_t>(sizes)...}, {}, {}} {}
    Grid &in_groups(size_t x, size_t y = 0, size_t z = 0) { return local[0] = x, local[1] = y, local[2] = z, *this; }
};

// Local memory for this many values, and a sampler with flags of gpuhost.h, as arguments.
template <class T> struct Local { size_t count; };
struct Sampler { std::uint32_t flags = 0; };

// Owns one of the library's handles, or none.
template <class T, void (*Free)(T *)> class Handle {
public:
    Handle() = default;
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

namespace detail {

template <class T> constexpr gpuhost_type type_of() {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>, "a device takes plain values and buffers");
    if constexpr (std::is_enum_v<T>) return type_of<std::underlying_type_t<T>>();
    if (std::is_same_v<T, float>) return GPUHOST_F32;
    if (std::is_same_v<T, double>) return GPUHOST_F64;
    if (!std::is_integral_v<T> || std::is_same_v<T, bool>) return GPUHOST_BYTES;
    const bool is_signed = std::is_signed_v<T> || std::is_same_v<T, char>;
    return (sizeof(T) == 1 ? GPUHOST_I8 : sizeof(T) == 2 ? GPUHOST_I16 : sizeof(T) == 4 ? GPUHOST_I32 : GPUHOST_I64) + (is_signed ? 0u : 1u);
}

// A count too large to be true stays too large.
template <class T> size_t bytes(size_t count) { return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T); }

}  // namespace detail

using Outcome = Handle<gpuhost_outcome, gpuhost_outcome_free>;
// A context that outlives its lease, for a request to `prefer`.
using Context = Handle<gpuhost_context, gpuhost_context_free>;

// A host at one moment. Its lists and texts go with it, so give it a name before you read it.
class State : public Handle<gpuhost_state, gpuhost_state_free> {
public:
    using Handle::Handle;
    const gpuhost_state *operator->() const & { return get(); }
    const gpuhost_state *operator->() const && = delete;
};

// Cancels the requests that have it as their `cancel` or `stop`, from any thread.
class Cancel : public Handle<gpuhost_cancel, gpuhost_cancel_free> {
public:
    Cancel() : Handle(gpuhost_cancel_new) {}
    void now() const { check(gpuhost_cancel_now(get())); }
};

// A read that goes on while you do something else.
template <class T> class Download : public Handle<gpuhost_download, gpuhost_download_free> {
public:
    Download() = default;
    Download(const gpuhost_buffer *buffer, size_t n) : Handle(gpuhost_buffer_download, buffer, size_t{0}, n * sizeof(T)), count(n) {}
    Download(const gpuhost_image *image, size_t n) : Handle(gpuhost_image_download, image), count(n) {}
    bool is_done() const { return gpuhost_download_is_done(get()); }
    std::vector<T> wait() {
        std::vector<T> values(count);
        check(gpuhost_download_wait(get(), values.data(), count * sizeof(T)));
        return values;
    }

private:
    size_t count = 0;
};

// Values on a device. Its positions and sizes count values.
template <class T> class Buffer : public Handle<gpuhost_buffer, gpuhost_buffer_free> {
public:
    Buffer() = default;
    Buffer(const gpuhost_context *gpu, const T *data, size_t n)
        : Handle(gpuhost_buffer_new, gpu, detail::type_of<T>(), data, detail::bytes<T>(n)), count(n) {}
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
    size_t count = 0;
};

// A two-dimensional image on a device. These read and write all of it, from any contiguous container.
class Image : public Handle<gpuhost_image, gpuhost_image_free> {
public:
    using Handle::Handle;
    template <class Pixels> void write(const Pixels &pixels) const {
        check(gpuhost_image_write(get(), nullptr, std::data(pixels), std::size(pixels) * sizeof *std::data(pixels), 0));
    }
    template <class Pixels> void read(Pixels &pixels) const {
        check(gpuhost_image_read(get(), nullptr, std::data(pixels), std::size(pixels) * sizeof *std::data(pixels), 0));
    }
    // Its pixels are `count` values.
    template <class T> Download<T> download_async(size_t count) const { return {get(), count}; }
};

class Kernel : public Handle<gpuhost_kernel, gpuhost_kernel_free> {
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
    static gpuhost_argument argument(std::nullptr_t) { return {GPUHOST_NULL, 0, nullptr, 0}; }
    static gpuhost_argument argument(const Image &it) { return {GPUHOST_IMAGE, 0, it.get(), 0}; }
    static gpuhost_argument argument(Sampler it) { return {GPUHOST_SAMPLER, it.flags, nullptr, 0}; }
};

class Program : public Handle<gpuhost_program, gpuhost_program_free> {
public:
    using Handle::Handle;
    Kernel kernel(const char *name) const { return Kernel(gpuhost_kernel_new, get(), name); }
};

// An open device. It borrows its context from a lease, or from `run`.
class Gpu {
public:
    explicit Gpu(const gpuhost_context *borrowed) : context(borrowed) {}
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
    Context keep() const { return Context(gpuhost_context_keep, context); }
    void finish() const { check(gpuhost_finish(context)); }

private:
    const gpuhost_context *context;
};

class Lease : public Handle<gpuhost_lease, gpuhost_lease_free> {
public:
    using Handle::Handle;
    Gpu gpu() const & { return Gpu(gpuhost_lease_context(get())); }
    Gpu gpu() const && = delete;
};

class Host : public Handle<gpuhost_host, gpuhost_host_free> {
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
        static_assert(std::is_void_v<decltype(on_device(Gpu(nullptr)))> && std::is_void_v<decltype(in_software())>,
                      "the lambdas of `run` return nothing: capture the result, and pass a status to gpuhost::check");
        struct Work { OnDevice &on_device; InSoftware &in_software; Thrown thrown; } work{on_device, in_software, {}};
        const gpuhost_device_fn device = [](const gpuhost_context *gpu, void *user) {
            Work &it = *static_cast<Work *>(user);
            return (it.thrown = contain([&] { it.on_device(Gpu(gpu)); })).status;
        };
        const gpuhost_software_fn software = [](void *user) {
            Work &it = *static_cast<Work *>(user);
            return (it.thrown = contain([&] { it.in_software(); })).status;
        };
        try {
            return Outcome(gpuhost_run, get(), &request, device, software, &work);
        } catch (const Error &error) {
            if (error.status == work.thrown.status) std::rethrow_exception(work.thrown.exception);
            throw;
        }
    }

private:
    struct Thrown { gpuhost_status status; std::exception_ptr exception; };

    template <class Body> static Thrown contain(Body body) noexcept {
        try {
            body();
            return {};
        } catch (const Error &error) {
            const gpuhost_error *last = gpuhost_last_error();
            const bool is_last = last && last->status == error.status && std::string_view(last->message) == error.what();
            return {is_last ? error.status : gpuhost_fail(error.status, error.what()), std::current_exception()};
        } catch (...) {
            return {GPUHOST_OTHER, std::current_exception()};
        }
    }
};

}  // namespace gpuhost

#endif
