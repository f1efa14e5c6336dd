// Jobs whose lambdas return their results, and the checks of those.

#ifndef GPUHOST_JOBS_HPP
#define GPUHOST_JOBS_HPP

#include <cmath>
#include <optional>

#include "gpu.hpp"

namespace gpuhost {

// A job's result, and where it came from.
template <class T> struct Done {
    T value;
    Outcome outcome;
};
template <> struct Done<void> {
    Outcome outcome;
};

// How to tell a right result from a wrong one. Either part may be left empty.
template <class T> struct Checker {
    // A result must equal software's.
    static Checker equal() { return {std::equal_to<T>(), nullptr}; }

    // Each of its floats must be within `absolute` plus `relative` times software's. Two NaNs agree.
    static Checker within(double absolute, double relative) {
        auto compare = [=](const T &device, const T &software) {
            if (std::size(device) != std::size(software)) return false;
            for (size_t at = 0; at < std::size(device); at++) {
                const double got = device[at], wanted = software[at];
                const bool is_close = std::isfinite(wanted) && std::abs(got - wanted) <= absolute + relative * std::abs(wanted);
                const bool is_same = std::isnan(wanted) ? std::isnan(got) : got <= wanted && got >= wanted;
                if (!is_close && !is_same) return false;
            }
            return true;
        };
        return {compare, nullptr};
    }

    // Gets the device's result and then software's, for some jobs.
    std::function<bool(const T &, const T &)> matches;
    // A cheap test of the device's result, for every job.
    std::function<bool(const T &)> passes;
};

namespace detail {

struct Nothing {};

// One job's lambdas and results, which the library and the caller's task own together.
template <class T> struct Job {
    using Result = std::conditional_t<std::is_void_v<T>, Nothing, T>;

    // The job as gpuhost.h takes it. The library keeps it alive until it calls `release`.
    static gpuhost_work as_c(const std::shared_ptr<Job> &job) {
        gpuhost_work work{};
        work.size = sizeof work;
        work.user = new std::shared_ptr<Job>(job);
        work.release = [](void *user) { delete static_cast<std::shared_ptr<Job> *>(user); };
        work.on_device = [](const gpuhost_context *gpu, void *user) {
            return of(user).keep(of(user).device_result, [&] { return of(user).on_device(Gpu(gpu)); });
        };
        work.in_software = [](void *user) { return of(user).keep(of(user).software_result, [&] { return of(user).in_software(); }); };
        if (job->checker.matches) {
            work.matches = [](void *user) {
                return holds([&] { return of(user).checker.matches(*of(user).device_result, *of(user).software_result); });
            };
        }
        if (job->checker.passes) {
            work.passes = [](void *user) { return holds([&] { return of(user).checker.passes(*of(user).device_result); }); };
        }
        return work;
    }

    // `get_outcome` waits for the job's end.
    template <class GetOutcome> Done<T> finish(GetOutcome get_outcome) {
        Outcome outcome = thrown.around(get_outcome);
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
    static Job &of(void *user) { return **static_cast<std::shared_ptr<Job> *>(user); }

    template <class Body> gpuhost_status keep(std::optional<Result> &result, Body body) {
        return thrown.contain([&] {
            if constexpr (std::is_void_v<T>) {
                body();
            } else {
                result.emplace(body());
            }
        });
    }

    std::optional<Result> device_result, software_result;
    Thrown thrown;
};

}  // namespace detail

}  // namespace gpuhost

#endif
