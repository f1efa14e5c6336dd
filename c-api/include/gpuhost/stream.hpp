// Streams: frames or tiles go in, and results come out in the same order. The transfers of some
// frames overlap with the kernels of others.

#ifndef GPUHOST_STREAM_HPP
#define GPUHOST_STREAM_HPP

#include "jobs.hpp"

namespace gpuhost {

namespace detail {

// A `std::function` that returns nothing. Unlike that, it refuses a lambda that returns something,
// since a returned status would be dropped in silence.
template <class... Parameters>
struct Procedure : std::function<void(Parameters...)> {
    Procedure() = default;

    template <class Body, class Returned = std::invoke_result_t<Body &, Parameters...>>
    Procedure(Body body) : std::function<void(Parameters...)>(std::move(body)) {
        static_assert(std::is_void_v<Returned>,
                      "a stream's lambda returns nothing: pass a status to gpuhost::check");
    }
};

}  // namespace detail

// What a stream does with each frame, from values of `In` to values of `Out`.
template <class In, class Out>
struct StreamWork {
    // Takes the device, the input and the output, which starts as zeroes. It queues the frame's
    // launches, and does nothing more.
    detail::Procedure<Gpu, const Buffer<In> &, const Buffer<Out> &> on_device;
    // Takes the input, the output and the output's count.
    detail::Procedure<Span<In>, Out *, size_t> in_software;
    // The two checks may be left empty. If either is set, the request must name its work.
    std::function<bool(Span<Out> device, Span<Out> software)> matches;
    std::function<bool(Span<In> input, Span<Out> output)> passes;
    // How many frames may be under way.
    size_t depth = 4;
};

// Runs one job on frame after frame. It holds a lease from its first frame until it is destroyed.
template <class In, class Out>
class Stream {
    static_assert(alignof(In) <= 16 && alignof(Out) <= 16,
                  "a frame in software is aligned to 16 bytes");

public:
    // Makes a stream that runs `work` on each frame that is pushed.
    Stream(const gpuhost_host *host, const Request &request, StreamWork<In, Out> work)
        : state(new State{std::move(work), {}}) {
        const gpuhost_stream_work callbacks = as_c(*state);
        handle = Owner(gpuhost_stream_new, host, &request, &callbacks);
    }

    gpuhost_stream *get() const { return handle.get(); }

    // Whether a result has to be popped before another frame is pushed.
    bool is_full() const { return gpuhost_stream_is_full(get()); }

    // Whether a pop would not wait.
    bool is_ready() { return detail::call_for_value<bool>(gpuhost_stream_is_ready, get()); }

    // Where frames run now, and why. It throws before the first frame.
    Outcome outcome() const { return Outcome(gpuhost_stream_outcome, get()); }

    // Adds a frame whose result has `output_count` values. The work's lambdas may run during this
    // call, and what they throw is thrown again from here.
    template <class Values>
    void push(const Values &input, size_t output_count) {
        const In *data = std::data(input);
        const size_t input_size = detail::bytes_of(input);
        const size_t output_size = detail::byte_size<Out>(output_count);
        state->exceptions.rethrow_from(
            [&] { check(gpuhost_stream_push(get(), data, input_size, output_size)); });
    }

    // Like `push`, without a copy: `fill(In *values, size_t count)` writes the frame in place.
    template <class Fill>
    void push_with(size_t input_count, size_t output_count, Fill fill) {
        const size_t input_size = detail::byte_size<In>(input_count);
        const size_t output_size = detail::byte_size<Out>(output_count);
        auto push_frame = [&](auto callback, void *user) {
            return gpuhost_stream_push_with(get(), input_size, output_size, callback, user);
        };
        state->exceptions.rethrow_from([&] { detail::with_fill_callback<In>(fill, push_frame); });
    }

    // Waits for the oldest frame's result, which stays valid until the next push or pop. Returns
    // nothing if no frame is under way.
    std::optional<Span<Out>> pop() {
        const void *data = nullptr;
        size_t size = 0;
        state->exceptions.rethrow_from([&] { check(gpuhost_stream_pop(get(), &data, &size)); });
        if (!data) {
            return std::nullopt;
        }
        return span<Out>(data, size);
    }

    // Like `pop`, but copies the result into a container of its size. Returns whether there was a
    // frame.
    template <class Values>
    bool pop_into(Values &output) {
        Out *data = std::data(output);
        const size_t size = detail::bytes_of(output);
        return state->exceptions.rethrow_from([&] {
            return detail::call_for_value<bool>(gpuhost_stream_pop_into, get(), data, size);
        });
    }

private:
    using Owner = Handle<gpuhost_stream, gpuhost_stream_free>;

    // What the callbacks get as their `user`. It is on the heap, so that a stream can be moved.
    struct State {
        StreamWork<In, Out> work;
        detail::ExceptionCarrier exceptions;
    };

    static State &from_user(void *user) { return *static_cast<State *>(user); }

    // Views `size` bytes as values of `T`.
    template <class T>
    static Span<T> span(const void *data, size_t size) {
        return {static_cast<const T *>(data), size / sizeof(T)};
    }

    // Describes the work to the library. Each callback is one of the `call_` functions below, which
    // finds its lambda in `shared`. A check without a lambda is left null, so it is not made.
    static gpuhost_stream_work as_c(State &shared) {
        gpuhost_stream_work work{};
        work.size = sizeof work;
        work.input_type = detail::type_of<In>();
        work.output_type = detail::type_of<Out>();
        work.user = &shared;
        work.depth = shared.work.depth;
        work.on_device = call_on_device;
        work.in_software = call_in_software;
        if (shared.work.matches) {
            work.matches = call_matches;
        }
        if (shared.work.passes) {
            work.passes = call_passes;
        }
        return work;
    }

    // The C callback that runs the `on_device` lambda. An exception is stored, and becomes a
    // status.
    static gpuhost_status call_on_device(const gpuhost_context *gpu, const gpuhost_buffer *input,
                                         const gpuhost_buffer *output, void *user) {
        State &shared = from_user(user);
        return shared.exceptions.capture([&] {
            shared.work.on_device(Gpu(gpu), Buffer<In>::of(input), Buffer<Out>::of(output));
        });
    }

    // The C callback that runs the `in_software` lambda. The library's sizes count bytes, and the
    // lambda's count values. An exception is stored, and becomes a status.
    static gpuhost_status call_in_software(const void *input, size_t input_size, void *output,
                                           size_t output_size, void *user) {
        State &shared = from_user(user);
        const Span<In> input_values = span<In>(input, input_size);
        Out *output_values = static_cast<Out *>(output);
        const size_t output_count = output_size / sizeof(Out);
        return shared.exceptions.capture(
            [&] { shared.work.in_software(input_values, output_values, output_count); });
    }

    // The C callback that asks the `matches` lambda whether the device's output is close enough to
    // software's.
    static bool call_matches(const void *device, size_t device_size, const void *software,
                             size_t software_size, void *user) {
        const Span<Out> device_values = span<Out>(device, device_size);
        const Span<Out> software_values = span<Out>(software, software_size);
        return detail::passes_check(
            [&] { return from_user(user).work.matches(device_values, software_values); });
    }

    // The C callback that asks the `passes` lambda, a cheap test, whether an output suits its
    // input.
    static bool call_passes(const void *input, size_t input_size, const void *output,
                            size_t output_size, void *user) {
        const Span<In> input_values = span<In>(input, input_size);
        const Span<Out> output_values = span<Out>(output, output_size);
        return detail::passes_check(
            [&] { return from_user(user).work.passes(input_values, output_values); });
    }

    // Freeing a stream calls none of its callbacks, so the order of these two does not matter.
    std::unique_ptr<State> state;
    Owner handle;
};

}  // namespace gpuhost

#endif
