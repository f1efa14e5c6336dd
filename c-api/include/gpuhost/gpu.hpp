// Requests, leases, and open devices.

#ifndef GPUHOST_GPU_HPP
#define GPUHOST_GPU_HPP

#include "kernels.hpp"

namespace gpuhost {

// A request whose every field has its default.
struct Request : gpuhost_request {
    Request() : gpuhost_request{} { size = sizeof(gpuhost_request); }

    // Named work, which goes where it has proved fastest.
    Request(const char *name, std::uint64_t count) : Request() {
        work = name;
        work_size = count;
    }
};

class Gpu;

// A context that outlives its lease, for a request to `prefer`.
class Context : public Handle<gpuhost_context, gpuhost_context_free> {
public:
    using Handle::Handle;
    Context() = default;

    Context(Handle &&owner) : Handle(std::move(owner)) {}

    // The result borrows from this object, so it cannot be taken from a temporary.
    Gpu gpu() const &;
    Gpu gpu() const && = delete;
};

// An open device. It borrows its context from a lease, from `run`, or from a `Context`.
class Gpu {
public:
    explicit Gpu(const gpuhost_context *borrowed) : context(borrowed) {}

    const gpuhost_context *get() const { return context; }

    // The id of its device.
    std::string device() const { return context ? gpuhost_context_device(context) : ""; }

    // Whether both are the same context, so that what was made with one can be used with the other.
    bool operator==(const Gpu &other) const {
        return gpuhost_context_equals(context, other.context);
    }

    bool operator!=(const Gpu &other) const { return !(*this == other); }

    bool is_lost() const { return gpuhost_context_is_lost(context); }

    // Makes a handle on the context that stays valid after the lease has ended.
    Context keep() const { return Context(gpuhost_context_keep, context); }

    // A numeric property of the device, such as GPUHOST_LOCAL_MEMORY or one of OpenCL's own codes.
    std::uint64_t property(gpuhost_property which) const {
        return detail::call_for_value<std::uint64_t>(gpuhost_context_property, context, which);
    }

    Program build(const char *text) const { return Program(gpuhost_build, context, text); }

    Program build(const gpuhost_source &source) const {
        return Program(gpuhost_build_from, context, &source);
    }

    // These two overloads take a `std::string` and a `Source`. They are templates so that a braced
    // list, which cannot deduce a template's type, still means a `gpuhost_source`.
    template <class Text, std::enable_if_t<std::is_same_v<Text, std::string>, int> = 0>
    Program build(const Text &text) const {
        return build(text.c_str());
    }

    template <class Parts, std::enable_if_t<std::is_same_v<Parts, Source>, int> = 0>
    Program build(const Parts &source) const {
        return source.as_c([&](const gpuhost_source &parts) { return build(parts); });
    }

    // Like `build`, but returns at once. The task's result is the program.
    Task<Program> build_async(const Source &source) const {
        auto take = [](gpuhost_task *task) { return Program(gpuhost_task_program, task); };
        return source.as_c([&](const gpuhost_source &parts) {
            return Task<Program>(take, gpuhost_build_async, context, &parts);
        });
    }

    // Makes a buffer of `count` zeroes.
    template <class T>
    Buffer<T> buffer(size_t count) const {
        return {context, nullptr, count};
    }

    // Makes a buffer that holds a copy of a contiguous container's values.
    template <class Values>
    auto upload(const Values &values) const {
        using Value = std::decay_t<decltype(*std::data(values))>;
        return Buffer<Value>(context, std::data(values), std::size(values));
    }

    // Makes a pinned buffer. With `is_shared`, a device that shares the host's memory uses the
    // pinned memory directly.
    template <class T>
    Pinned<T> pinned(size_t count, bool is_shared = false) const {
        return {context, count, is_shared};
    }

    bool has_format(gpuhost_channels channels, gpuhost_channel_type type) const {
        return detail::call_for_value<bool>(gpuhost_context_has_format, context, channels, type);
    }

    Image image(gpuhost_channels channels, gpuhost_channel_type type, size_t width,
                size_t height) const {
        return Image(gpuhost_image_new, context, channels, type, width, height);
    }

    Volume volume(gpuhost_channels channels, gpuhost_channel_type type, std::array<size_t, 3> size,
                  bool is_array = false) const {
        return Volume(gpuhost_volume_new, context, channels, type, size.data(), is_array);
    }

    // Waits for all queued work, and throws its first error.
    void finish() const { check(gpuhost_finish(context)); }

    // Drops the launches that have not started, and waits for the others, which may take seconds.
    void cancel_launches() const { check(gpuhost_cancel_launches(context)); }

    Task<void> cancel_launches_async() const {
        return {detail::wait_for, gpuhost_cancel_launches_async, context};
    }

private:
    const gpuhost_context *context;
};

inline Gpu Context::gpu() const & { return Gpu(get()); }

// The right to use a device. Destroying it waits for its queued work.
class Lease : public Handle<gpuhost_lease, gpuhost_lease_free> {
public:
    using Handle::Handle;

    // The result borrows from the lease, so it cannot be taken from a temporary.
    Gpu gpu() const & { return Gpu(gpuhost_lease_context(get())); }

    Gpu gpu() const && = delete;

    // Gives the lease back without waiting. The task is done when the lease's queued work is.
    Task<void> release_async() {
        return {detail::wait_for, gpuhost_lease_release_async, release()};
    }
};

// Leases on several devices.
class Leases : public Handle<gpuhost_leases, gpuhost_leases_free> {
public:
    using Handle::Handle;

    // The leased devices, the best first.
    std::vector<Gpu> gpus() const & {
        std::vector<Gpu> all;
        if (!get()) {
            return all;
        }
        for (auto lease : each(get()->list)) {
            all.emplace_back(gpuhost_lease_context(lease));
        }
        return all;
    }

    std::vector<Gpu> gpus() const && = delete;
};

}  // namespace gpuhost

#endif
