// Jobs whose lambdas return their results, and the checks of those results.

#ifndef GPUHOST_JOBS_HPP
#define GPUHOST_JOBS_HPP

#include <cmath>
#include <optional>

#include "gpu.hpp"

namespace gpuhost {

// A job's result, and where it came from.
template <class T>
struct Done {
    T value;
    Outcome outcome;
};

template <>
struct Done<void> {
    Outcome outcome;
};

namespace detail {

// Whether `got` is within `absolute` plus `relative` times `wanted`. Two NaNs agree, and so do two
// equal infinities.
inline bool is_within(double got, double wanted, double absolute, double relative) {
    if (std::isnan(wanted)) {
        return std::isnan(got);
    }

    // This is `got == wanted`, written so that -Wfloat-equal does not warn.
    if (got <= wanted && got >= wanted) {
        return true;
    }

    const double tolerance = absolute + relative * std::abs(wanted);
    return std::isfinite(wanted) && std::abs(got - wanted) <= tolerance;
}

}  // namespace detail

// How to tell a right result from a wrong one. Either part may be left empty.
template <class T>
struct Checker {
    // A result must equal software's.
    static Checker equal() { return {std::equal_to<T>(), nullptr}; }

    // Each float of a result must be within `absolute` plus `relative` times software's float. Two
    // NaNs agree.
    static Checker within(double absolute, double relative) {
        auto compare = [=](const T &device, const T &software) {
            if (std::size(device) != std::size(software)) {
                return false;
            }
            for (size_t index = 0; index < std::size(device); index++) {
                if (!detail::is_within(device[index], software[index], absolute, relative)) {
                    return false;
                }
            }
            return true;
        };
        return {compare, nullptr};
    }

    // Compares the device's result (first) with software's (second). It is called for some jobs.
    std::function<bool(const T &, const T &)> matches;
    // A cheap test of the device's result. It is called for every job.
    std::function<bool(const T &)> passes;
};

namespace detail {

// Stands in for the result of a job that returns void.
struct Nothing {};

// One job's lambdas and results. The library and the caller's task share ownership of it.
template <class T>
struct Job {
    using Result = std::conditional_t<std::is_void_v<T>, Nothing, T>;

    // Describes the job to the library. Each callback is one of the `call_` functions below. Their
    // `user` is a new `shared_ptr`, which keeps the job alive until the library calls `release`.
    static gpuhost_work as_c(const std::shared_ptr<Job> &job) {
        gpuhost_work work{};
        work.size = sizeof work;
        work.user = new std::shared_ptr<Job>(job);
        work.release = release;
        work.on_device = call_on_device;
        work.in_software = call_in_software;
        if (job->checker.matches) {
            work.matches = call_matches;
        }
        if (job->checker.passes) {
            work.passes = call_passes;
        }
        return work;
    }

    // Calls `get_outcome`, which waits for the job's end, and returns the job's result. A checked
    // job may have both a device's result and software's, and the outcome says which to use. If a
    // lambda's exception has ended the job, it is thrown again from here.
    template <class GetOutcome>
    Done<T> finish(GetOutcome get_outcome) {
        Outcome outcome = exceptions.rethrow_from(get_outcome);
        if constexpr (std::is_void_v<T>) {
            return {std::move(outcome)};
        } else {
            T &value = outcome->is_software ? *software_result : *device_result;
            return {std::move(value), std::move(outcome)};
        }
    }

    std::function<T(Gpu)> on_device;
    std::function<T()> in_software;
    Checker<Result> checker;

private:
    // The callbacks below get a heap-allocated `shared_ptr` to the job as their `user`.
    static Job &from_user(void *user) { return **static_cast<std::shared_ptr<Job> *>(user); }

    static void release(void *user) { delete static_cast<std::shared_ptr<Job> *>(user); }

    static gpuhost_status call_on_device(const gpuhost_context *gpu, void *user) {
        Job &job = from_user(user);
        return job.store_result(job.device_result, [&] { return job.on_device(Gpu(gpu)); });
    }

    static gpuhost_status call_in_software(void *user) {
        Job &job = from_user(user);
        return job.store_result(job.software_result, [&] { return job.in_software(); });
    }

    static bool call_matches(void *user) {
        Job &job = from_user(user);
        return passes_check(
            [&] { return job.checker.matches(*job.device_result, *job.software_result); });
    }

    static bool call_passes(void *user) {
        Job &job = from_user(user);
        return passes_check([&] { return job.checker.passes(*job.device_result); });
    }

    // Runs `body`, and stores what it returns in `result`. An exception becomes a status.
    template <class Body>
    gpuhost_status store_result(std::optional<Result> &result, Body body) {
        return exceptions.capture([&] {
            if constexpr (std::is_void_v<T>) {
                body();
            } else {
                result.emplace(body());
            }
        });
    }

    std::optional<Result> device_result;
    std::optional<Result> software_result;
    ExceptionCarrier exceptions;
};

}  // namespace detail

}  // namespace gpuhost

#endif
