// Frames or tiles in, results out in order, with transfers and kernels overlapping.

#ifndef GPUHOST_STREAM_HPP
#define GPUHOST_STREAM_HPP

#include "jobs.hpp"

namespace gpuhost {

// What a stream does with each frame, from values of `I` to values of `O`.
template <class I, class O> struct StreamWork {
    // Only queues the frame's launches. The output starts as zeroes.
    std::function<void(Gpu, const Buffer<I> &input, const Buffer<O> &output)> on_device;
    std::function<void(Span<I> input, O *output, size_t output_count)> in_software;
    // Checks, which may be left empty. With either, the request must name its work.
    std::function<bool(Span<O> device, Span<O> software)> matches;
    std::function<bool(Span<I> input, Span<O> output)> passes;
    // How many frames may be under way.
    size_t depth = 4;
};

// Runs one job on frame after frame. It holds a lease from its first frame until it is destroyed.
template <class I, class O> class Stream {
    static_assert(alignof(I) <= 16 && alignof(O) <= 16, "a frame in software is aligned to 16 bytes");

public:
    Stream(const gpuhost_host *host, const Request &request, StreamWork<I, O> work) : state(new State{std::move(work), {}}) {
        const gpuhost_stream_work callbacks = as_c(*state);
        handle = Owner(gpuhost_stream_new, host, &request, &callbacks);
    }

    gpuhost_stream *get() const { return handle.get(); }
    // Whether a result has to be popped before another frame is pushed.
    bool is_full() const { return gpuhost_stream_is_full(get()); }
    // Whether a pop would not wait.
    bool is_ready() { return detail::told<bool>(gpuhost_stream_is_ready, get()); }
    // Where frames go now, and why. It needs a first frame.
    Outcome outcome() const { return Outcome(gpuhost_stream_outcome, get()); }

    // Adds a frame whose result has `output_count` values.
    template <class Values> void push(const Values &input, size_t output_count) {
        const I *data = std::data(input);
        state->thrown.around([&] { check(gpuhost_stream_push(get(), data, detail::bytes_of(input), detail::bytes<O>(output_count))); });
    }

    // The same without a copy: `fill(I *values, size_t count)` writes all of the frame in place.
    template <class Fill> void push_with(size_t input_count, size_t output_count, Fill fill) {
        auto give = [&](auto callback, void *user) {
            return gpuhost_stream_push_with(get(), detail::bytes<I>(input_count), detail::bytes<O>(output_count), callback, user);
        };
        state->thrown.around([&] { detail::fill_through<I>(fill, give); });
    }

    // Waits for the oldest frame's result, which lasts until the next push or pop. Empty if no frame is under way.
    std::optional<Span<O>> pop() {
        const void *data = nullptr;
        size_t size = 0;
        state->thrown.around([&] { check(gpuhost_stream_pop(get(), &data, &size)); });
        if (!data) return std::nullopt;
        return span<O>(data, size);
    }

    // The same, into a container of the result's size. Returns whether there was a frame.
    template <class Values> bool pop_into(Values &output) {
        O *data = std::data(output);
        return state->thrown.around([&] { return detail::told<bool>(gpuhost_stream_pop_into, get(), data, detail::bytes_of(output)); });
    }

private:
    using Owner = Handle<gpuhost_stream, gpuhost_stream_free>;

    struct State {
        StreamWork<I, O> work;
        detail::Thrown thrown;
    };

    static State &of(void *user) { return *static_cast<State *>(user); }
    template <class T> static Span<T> span(const void *data, size_t size) { return {static_cast<const T *>(data), size / sizeof(T)}; }

    static gpuhost_stream_work as_c(State &own) {
        gpuhost_stream_work work{};
        work.size = sizeof work;
        work.input_type = detail::type_of<I>();
        work.output_type = detail::type_of<O>();
        work.user = &own;
        work.depth = own.work.depth;
        work.on_device = [](const gpuhost_context *gpu, const gpuhost_buffer *input, const gpuhost_buffer *output, void *user) {
            return of(user).thrown.contain([&] { of(user).work.on_device(Gpu(gpu), Buffer<I>::of(input), Buffer<O>::of(output)); });
        };
        work.in_software = [](const void *input, size_t input_size, void *output, size_t output_size, void *user) {
            O *values = static_cast<O *>(output);
            return of(user).thrown.contain([&] { of(user).work.in_software(span<I>(input, input_size), values, output_size / sizeof(O)); });
        };
        if (own.work.matches) {
            work.matches = [](const void *device, size_t device_size, const void *software, size_t software_size, void *user) {
                return detail::holds([&] { return of(user).work.matches(span<O>(device, device_size), span<O>(software, software_size)); });
            };
        }
        if (own.work.passes) {
            work.passes = [](const void *input, size_t input_size, const void *output, size_t output_size, void *user) {
                return detail::holds([&] { return of(user).work.passes(span<I>(input, input_size), span<O>(output, output_size)); });
            };
        }
        return work;
    }

    // Freeing a stream calls none of its callbacks, so the order of these two does not matter.
    std::unique_ptr<State> state;
    Owner handle;
};

}  // namespace gpuhost

#endif
