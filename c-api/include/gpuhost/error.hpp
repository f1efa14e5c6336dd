// Errors as exceptions, and their way through the callbacks of gpuhost.h.

#ifndef GPUHOST_ERROR_HPP
#define GPUHOST_ERROR_HPP

#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../gpuhost.h"

namespace gpuhost {

// The items of one of the library's lists, which end with a null pointer, for a range `for`.
template <class T> std::vector<const T *> each(const T *const *list) {
    std::vector<const T *> items;
    while (list && *list) items.push_back(*list++);
    return items;
}

// A step that fixes a problem, to draw as a button.
struct Action {
    std::string kind, target;
};

// One part of a message or a remedy, to translate.
struct Phrase {
    explicit Phrase(const gpuhost_phrase &phrase) : key(phrase.key), text(phrase.text) {
        for (auto pair = phrase.values; *pair; pair += 2) values[pair[0]] = pair[1];
    }

    std::string key, text;
    std::map<std::string, std::string> values;
};

namespace detail {

// Counts the errors that have come from the library.
inline std::atomic<std::uint64_t> errors_so_far{0};

}  // namespace detail

// A call that has failed. A lambda of `run` may throw one of its own.
class Error : public std::runtime_error {
public:
    Error(gpuhost_status code, const std::string &message) : runtime_error(message), status(code) {}

    explicit Error(const gpuhost_error &error)
        : runtime_error(error.message), status(error.status), advice(error.advice ? error.advice : ""),
          log(error.log ? error.log : ""), remedy(error.remedy ? error.remedy : ""), number(++detail::errors_so_far) {
        for (auto action : each(error.actions)) actions.push_back({action->kind, action->target});
        for (auto phrase : each(error.message_phrases)) message_phrases.emplace_back(*phrase);
        for (auto phrase : each(error.remedy_phrases)) remedy_phrases.emplace_back(*phrase);
    }

    // Whether it is this thread's last error, and has come from the library after `errors_before` others.
    bool is_last_since(std::uint64_t errors_before) const {
        const gpuhost_error *last = gpuhost_last_error();
        return number > errors_before && last && last->status == status && std::string_view(last->message) == what();
    }

    gpuhost_status status;
    std::string advice, log;
    // The advice without commands, to show beside the actions.
    std::string remedy;
    std::vector<Action> actions;
    std::vector<Phrase> message_phrases, remedy_phrases;

private:
    std::uint64_t number = 0;
};

// Throws the error of a function of gpuhost.h.
inline void check(gpuhost_status status) {
    if (status == GPUHOST_OK) return;
    const gpuhost_error *last = gpuhost_last_error();
    if (last && last->status == status) throw Error(*last);
    throw Error(status, "gpuhost's status " + std::to_string(status));
}

namespace detail {

// Runs a check in a callback. One that throws has not passed.
template <class Body> bool holds(Body body) noexcept {
    try {
        return body();
    } catch (...) {
        return false;
    }
}

// Carries exceptions across the library, which a callback must not throw through.
class Thrown {
public:
    // Runs a callback's body, and returns the status that stands for what it throws.
    template <class Body> gpuhost_status contain(Body body) noexcept {
        const std::uint64_t errors_before = errors_so_far;
        status = GPUHOST_OK;
        try {
            body();
        } catch (const Error &error) {
            // The library knows all of its own error, and has to be told of any other.
            status = error.is_last_since(errors_before) ? error.status : gpuhost_fail(error.status, error.what());
            exception = std::current_exception();
        } catch (...) {
            status = GPUHOST_OTHER;
            exception = std::current_exception();
        }
        return status;
    }

    // Makes a call of the library. If that fails as the last callback did, it throws that callback's exception.
    template <class Call> auto around(Call call) const {
        try {
            return call();
        } catch (const Error &error) {
            if (error.status == status) std::rethrow_exception(exception);
            throw;
        }
    }

private:
    gpuhost_status status = GPUHOST_OK;
    std::exception_ptr exception;
};

}  // namespace detail

}  // namespace gpuhost

#endif
