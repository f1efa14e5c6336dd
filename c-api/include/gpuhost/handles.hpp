// Owners of the library's handles, and tasks.

#ifndef GPUHOST_HANDLES_HPP
#define GPUHOST_HANDLES_HPP

#include <functional>
#include <memory>
#include <type_traits>

#include "error.hpp"

namespace gpuhost {

// Owns one of the library's handles, or none.
template <class T, void (*Free)(T *)> class Handle {
public:
    Handle() = default;

    // Takes what a function gives through its last parameter.
    template <class Function, class... Given> explicit Handle(Function *function, Given... given) {
        T *made = nullptr;
        check(function(given..., &made));
        handle.reset(made);
    }

    T *get() const { return handle.get(); }
    const T *operator->() const { return get(); }
    // Gives the handle up, to a function that frees it.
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

    const gpuhost_outcome *operator->() const & { return get(); }

    // In `host.run(...)->fell_back`, nothing would keep what that points to. So the thread keeps the last such outcome.
    const gpuhost_outcome *operator->() && {
        thread_local Handle kept;
        kept = std::move(*this);
        return kept.get();
    }
};

// Runs on any thread when a task is done or an event has come. It must only post a message to your main loop.
using Wake = std::function<void()>;

namespace detail {

// A handle with a `Wake`, which outlives it.
template <class T, void (*Free)(T *)> class Waking : public Handle<T, Free> {
    using Base = Handle<T, Free>;

public:
    using Base::Base;
    Waking() = default;
    Waking(Waking &&) noexcept = default;
    Waking &operator=(Waking &&) noexcept = default;
    ~Waking() { Free(this->release()); }

protected:
    static void call(void *callback) noexcept { (*static_cast<Wake *>(callback))(); }

    // Has `install(function, user)` give the library a new callback, and then drops the old one.
    template <class Install> void set_wake(Wake callback, Install install) {
        auto next = std::make_unique<Wake>(std::move(callback));
        install(call, next.get());
        wake = std::move(next);
    }

private:
    std::unique_ptr<Wake> wake;
};

// A count too large to be true stays too large.
template <class T> size_t bytes(size_t count) { return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T); }

template <class Values> size_t bytes_of(const Values &values) { return std::size(values) * sizeof *std::data(values); }

// What a function sets through its last parameter.
template <class T, class Function, class... Given> T told(Function *function, Given... given) {
    T value{};
    check(function(given..., &value));
    return value;
}

}  // namespace detail

// A call that has returned at once, and whose result is a `T`. Destroying it does not wait.
template <class T> class Task : public detail::Waking<gpuhost_task, gpuhost_task_free> {
public:
    Task() = default;

    // `taker` waits for the task that `start` gives, and returns its result.
    template <class Start, class... Given>
    Task(std::function<T(gpuhost_task *)> taker, Start *start, Given... given) : Waking(start, given...), take(std::move(taker)) {}

    bool is_done() const { return gpuhost_task_is_done(get()); }

    // Has `callback` called once it is done, unless this is destroyed first.
    void when_done(Wake callback) {
        set_wake(std::move(callback), [&](auto function, void *user) { check(gpuhost_task_when_done(get(), function, user)); });
    }

    // Waits for its result, and gives it once.
    T wait() {
        if (!take) throw Error(GPUHOST_INVALID, "the task's result was taken already, or it was never started");
        return std::exchange(take, nullptr)(get());
    }

private:
    std::function<T(gpuhost_task *)> take;
};

namespace detail {

inline void wait_for(gpuhost_task *task) { check(gpuhost_task_wait(task)); }

}  // namespace detail

// Cancels the requests that have it as their `cancel` or `stop`, from any thread.
class Cancel : public Handle<gpuhost_cancel, gpuhost_cancel_free> {
public:
    Cancel() : Handle(gpuhost_cancel_new) {}
    void now() const { check(gpuhost_cancel_now(get())); }
    // Long work in software should ask this now and then.
    bool is_set() const { return gpuhost_cancel_is_set(get()); }
};

}  // namespace gpuhost

#endif
