// A host: running work on it, its state, its events and its choices.

#ifndef GPUHOST_HOST_HPP
#define GPUHOST_HOST_HPP

#include "stream.hpp"

namespace gpuhost {

// A snapshot of a host. Its lists and strings are freed with it, so store it in a variable before
// you read it. Reading a temporary does not compile.
class State : public Handle<gpuhost_state, gpuhost_state_free> {
public:
    using Handle::Handle;

    const gpuhost_state *operator->() const & { return get(); }

    const gpuhost_state *operator->() const && = delete;
};

// A subscription to a host's events.
class Events : public detail::HandleWithWake<gpuhost_events, gpuhost_events_free> {
public:
    Events() = default;

    // Subscribes to the events of `host`. `callback` is called after each event, unless it is
    // empty.
    Events(const gpuhost_host *host, Wake callback) {
        using Owner = Handle<gpuhost_events, gpuhost_events_free>;
        set_wake(std::move(callback), [&](gpuhost_wake_fn function, void *user) {
            // The library takes the callback only as it subscribes. So the subscription is made
            // here, and assigned to the base class that owns the handle.
            Owner &owner = *this;
            owner = Owner(gpuhost_subscribe_waking, host, function, user);
        });
    }

    // Returns the next event, or null if none comes in time. The event stays valid until the next
    // call.
    const gpuhost_event *next(std::uint32_t timeout_ms = 0) {
        return detail::call_for_value<const gpuhost_event *>(gpuhost_events_next, get(),
                                                             timeout_ms);
    }
};

// Builds on every device, which go on in the background.
class Builds : public Handle<gpuhost_builds, gpuhost_builds_free> {
public:
    using Handle::Handle;

    // Returns the next report, which stays valid until the next call. Returns null if all reports
    // have been taken, or if `waits` is false and none is ready yet.
    const gpuhost_build_report *next(bool waits = true) {
        return detail::call_for_value<const gpuhost_build_report *>(gpuhost_builds_next, get(),
                                                                    waits);
    }

    bool are_finished() const { return gpuhost_builds_are_finished(get()); }
};

// Sends the library's log to a lambda for as long as this object lives. Only one should exist at a
// time. The lambda runs on any thread.
class Log {
public:
    using Callback =
        std::function<void(gpuhost_log_level level, const char *target, const char *line)>;

    // Passes each line whose level is at most `up_to` to `take_line`.
    Log(gpuhost_log_level up_to, Callback take_line) : callback(std::move(take_line)) {
        auto call = [](gpuhost_log_level level, const char *target, const char *line,
                       void *user) noexcept {
            static_cast<Log *>(user)->callback(level, target, line);
        };
        gpuhost_set_log(up_to, call, this);
    }

    Log(const Log &) = delete;
    Log &operator=(const Log &) = delete;

    ~Log() { gpuhost_set_log(0, nullptr, nullptr); }

private:
    Callback callback;
};

// How a host starts, with every field at its default.
struct Options : gpuhost_options {
    Options() : gpuhost_options{} { size = sizeof(gpuhost_options); }
};

// Loads plugins, knows the devices, and runs work on them.
class Host : public Handle<gpuhost_host, gpuhost_host_free> {
public:
    explicit Host(const char *application, const gpuhost_options *options = nullptr)
        : Handle(gpuhost_start, application, options) {}

    // Takes a snapshot. If `waits` is true, it first waits until every driver has been checked.
    State state(bool waits = true) const { return State(gpuhost_get_state, get(), waits); }

    // Subscribes to the host's events. With a `wake`, your main loop need not poll.
    Events events(Wake wake = nullptr) const { return Events(get(), std::move(wake)); }

    // Chooses where work goes, and saves the choice. `id` is a device's id, "software", or
    // `nullptr` for automatic.
    void choose_device(const char *id) const { check(gpuhost_choose_device(get(), id)); }

    void set_acceleration(bool on) const { check(gpuhost_set_acceleration(get(), on)); }

    void set_learning(bool on) const { check(gpuhost_set_learning(get(), on)); }

    void set_device_enabled(const char *id, bool on) const {
        check(gpuhost_set_device_enabled(get(), id, on));
    }

    void set_driver_enabled(const char *name, bool on) const {
        check(gpuhost_set_driver_enabled(get(), name, on));
    }

    void start_rescan() const { check(gpuhost_start_rescan(get())); }

    Lease lease(const Request &request = {}) const {
        return Lease(gpuhost_take_lease, get(), &request);
    }

    Task<Lease> lease_async(const Request &request = {}) const {
        auto take = [](gpuhost_task *task) { return Lease(gpuhost_task_lease, task); };
        return {take, gpuhost_take_lease_async, get(), &request};
    }

    // Takes leases on `count` different cards, or on every device that can serve the request if
    // `count` is 0.
    Leases leases(size_t count, const Request &request = {}) const {
        return Leases(gpuhost_take_leases, get(), &request, count);
    }

    Builds build_everywhere(const Source &source) const {
        return source.as_c([&](const gpuhost_source &parts) {
            return Builds(gpuhost_build_everywhere, get(), &parts);
        });
    }

    // Calls `on_device(Gpu)` on one device after another until it succeeds, and `in_software()` if
    // it never does. An exception that another device would not avoid ends the run, and is thrown
    // again from here.
    template <class OnDevice, class InSoftware>
    Outcome run(const Request &request, OnDevice on_device, InSoftware in_software) const {
        static_assert(std::is_void_v<decltype(on_device(Gpu(nullptr)))> &&
                          std::is_void_v<decltype(in_software())>,
                      "the lambdas of `run` return nothing: capture the result, "
                      "and pass a status to gpuhost::check");
        const auto job = make_job<void>(std::ref(on_device), std::ref(in_software), {});
        return run_job(request, job).outcome;
    }

    // Like `run`, for named work whose lambdas return their result. A result that fails its check
    // is never returned.
    template <class OnDevice, class InSoftware, class T = std::invoke_result_t<InSoftware>>
    Done<T> run_checked(const Request &request, OnDevice on_device, InSoftware in_software,
                        Checker<typename detail::Job<T>::Result> checker) const {
        const auto job =
            make_job<T>(std::ref(on_device), std::ref(in_software), std::move(checker));
        return run_job(request, job);
    }

    // Like `run` or `run_checked`, but returns at once. The lambdas run on one of the host's
    // threads, perhaps after the task is destroyed, so capture by value.
    template <class OnDevice, class InSoftware, class T = std::invoke_result_t<InSoftware>>
    Task<Done<T>> run_async(const Request &request, OnDevice on_device, InSoftware in_software,
                            Checker<typename detail::Job<T>::Result> checker = {}) const {
        auto job = make_job<T>(std::move(on_device), std::move(in_software), std::move(checker));
        auto take = [job](gpuhost_task *task) {
            return job->finish([&] { return Outcome(gpuhost_task_outcome, task); });
        };
        const gpuhost_work work = detail::Job<T>::as_c(job);
        return {take, gpuhost_run_async, get(), &request, &work};
    }

    template <class In, class Out>
    Stream<In, Out> stream(const Request &request, StreamWork<In, Out> work) const {
        return {get(), request, std::move(work)};
    }

private:
    // Gathers a job's lambdas in one object, which the library and the caller can both own.
    template <class T, class OnDevice, class InSoftware>
    static std::shared_ptr<detail::Job<T>>
    make_job(OnDevice on_device, InSoftware in_software,
             Checker<typename detail::Job<T>::Result> checker) {
        static_assert(std::is_void_v<T> == std::is_void_v<std::invoke_result_t<OnDevice &, Gpu>>,
                      "both lambdas of a job return a result, or neither does: "
                      "pass a status to gpuhost::check");
        auto job = std::make_shared<detail::Job<T>>();
        job->on_device = std::move(on_device);
        job->in_software = std::move(in_software);
        job->checker = std::move(checker);
        return job;
    }

    // Runs `job` on the calling thread, and returns its result with its outcome.
    template <class T>
    Done<T> run_job(const Request &request, const std::shared_ptr<detail::Job<T>> &job) const {
        const gpuhost_work work = detail::Job<T>::as_c(job);
        return job->finish([&] { return Outcome(gpuhost_run_work, get(), &request, &work); });
    }
};

}  // namespace gpuhost

#endif
