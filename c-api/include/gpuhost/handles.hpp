// Classes that own the library's handles and free them, and the task that a background call
// returns.

#ifndef GPUHOST_HANDLES_HPP
#define GPUHOST_HANDLES_HPP

#include <functional>
#include <memory>
#include <type_traits>

#include "error.hpp"

namespace gpuhost {

// Owns one of the library's handles, or none.
template <class T, void (*Free)(T *)>
class Handle {
public:
    Handle() = default;

    // Calls a function of gpuhost.h with `arguments`, and owns the handle that the function returns
    // through its last parameter. Throws if the call fails.
    template <class Function, class... Arguments>
    explicit Handle(Function *function, Arguments... arguments) {
        T *made = nullptr;
        check(function(arguments..., &made));
        handle.reset(made);
    }

    T *get() const { return handle.get(); }

    const T *operator->() const { return get(); }

    // Gives up ownership, so that the handle can be passed to a function that frees it.
    T *release() { return handle.release(); }

private:
    struct Deleter {
        void operator()(T *owned) const { Free(owned); }
    };

    std::unique_ptr<T, Deleter> handle;
};

// Where work ran, and why.
class Outcome : public Handle<gpuhost_outcome, gpuhost_outcome_free> {
public:
    using Handle::Handle;
    Outcome() = default;

    Outcome(Handle &&owner) : Handle(std::move(owner)) {}

    Outcome(Outcome &&) noexcept = default;
    Outcome &operator=(Outcome &&) noexcept = default;

    // In `auto why = host.run(...)->fell_back;` the outcome is a temporary, so `why` would dangle
    // at the end of the statement. To prevent that, each thread keeps its last such outcome alive.
    ~Outcome() {
        if (is_read_as_temporary) {
            thread_local Handle kept;
            kept = std::move(*this);
        }
    }

    const gpuhost_outcome *operator->() const & { return get(); }

    const gpuhost_outcome *operator->() && {
        is_read_as_temporary = true;
        return get();
    }

private:
    bool is_read_as_temporary = false;
};

// Called on any thread when a task is done or an event has come. It must only post a message to
// your main loop.
using Wake = std::function<void()>;

namespace detail {

// A handle together with the `Wake` that the library calls for it.
template <class T, void (*Free)(T *)>
class HandleWithWake : public Handle<T, Free> {
    using Base = Handle<T, Free>;

public:
    using Base::Base;
    HandleWithWake() = default;
    HandleWithWake(HandleWithWake &&) noexcept = default;
    HandleWithWake &operator=(HandleWithWake &&) noexcept = default;

    // The handle must be freed before `wake`, or the library could call a destroyed callback. The
    // base class would free it too late.
    ~HandleWithWake() { Free(this->release()); }

protected:
    static void call_wake(void *callback) noexcept { (*static_cast<Wake *>(callback))(); }

    // Replaces the callback. `install(function, user)` must hand the new one to the library. The
    // old one is destroyed only after that, since the library may call it until then.
    template <class Install>
    void set_wake(Wake callback, Install install) {
        const gpuhost_wake_fn function = callback ? call_wake : nullptr;
        auto next = std::make_unique<Wake>(std::move(callback));
        install(function, next.get());
        wake = std::move(next);
    }

private:
    std::unique_ptr<Wake> wake;
};

// The size of `count` values in bytes. It saturates, so that the library refuses a count that would
// overflow.
template <class T>
size_t byte_size(size_t count) {
    if (count > SIZE_MAX / sizeof(T)) {
        return SIZE_MAX;
    }
    return count * sizeof(T);
}

// The size of a contiguous container's values in bytes.
template <class Values>
size_t bytes_of(const Values &values) {
    return std::size(values) * sizeof *std::data(values);
}

// Calls a function of gpuhost.h with `arguments`, and returns the value that the function sets
// through its last parameter. Throws if the call fails.
template <class T, class Function, class... Arguments>
T call_for_value(Function *function, Arguments... arguments) {
    T value{};
    check(function(arguments..., &value));
    return value;
}

}  // namespace detail

// Work that goes on in the background, and whose result is a `T`. Destroying a task does not wait.
template <class T>
class Task : public detail::HandleWithWake<gpuhost_task, gpuhost_task_free> {
public:
    Task() = default;

    // Calls `start`, a function of gpuhost.h, with `arguments`. Later, `wait` calls `taker`, which
    // must wait for the task and return its result.
    template <class Start, class... Arguments>
    Task(std::function<T(gpuhost_task *)> taker, Start *start, Arguments... arguments)
        : HandleWithWake(start, arguments...), take_result(std::move(taker)) {}

    bool is_done() const { return gpuhost_task_is_done(get()); }

    // Calls `callback` when the task is done, unless the task is destroyed first.
    void when_done(Wake callback) {
        set_wake(std::move(callback), [&](auto function, void *user) {
            check(gpuhost_task_when_done(get(), function, user));
        });
    }

    // Waits for the result, and returns it. The result can be taken only once.
    T wait() {
        if (!take_result) {
            throw Error(GPUHOST_INVALID,
                        "the task's result was taken already, or it was never started");
        }
        const auto taker = std::exchange(take_result, nullptr);
        return taker(get());
    }

private:
    std::function<T(gpuhost_task *)> take_result;
};

namespace detail {

// The taker of a task that has no result.
inline void wait_for(gpuhost_task *task) { check(gpuhost_task_wait(task)); }

}  // namespace detail

// Cancels the requests that have it as their `cancel` or `stop`, from any thread.
class Cancel : public Handle<gpuhost_cancel, gpuhost_cancel_free> {
public:
    Cancel() : Handle(gpuhost_cancel_new) {}

    void now() const { check(gpuhost_cancel_now(get())); }

    // Whether `now` has been called. Long work in software should check this now and then.
    bool is_set() const { return gpuhost_cancel_is_set(get()); }
};

}  // namespace gpuhost

#endif
