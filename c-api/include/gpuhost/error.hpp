// Errors as exceptions.
//
// An exception must never unwind through the library. So every callback catches what its lambda
// throws, and the exception is thrown again once the library has returned.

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

// Copies one of the library's null-terminated lists into a vector, for use in a range `for`.
template <class T>
std::vector<const T *> each(const T *const *list) {
    std::vector<const T *> items;
    if (!list) {
        return items;
    }
    for (auto entry = list; *entry; entry++) {
        items.push_back(*entry);
    }
    return items;
}

// A step that fixes a problem, to draw as a button.
struct Action {
    std::string kind;
    std::string target;
};

// One part of a message or a remedy, to translate.
struct Phrase {
    explicit Phrase(const gpuhost_phrase &phrase) : key(phrase.key), text(phrase.text) {
        // In the C list, each name is followed by its value.
        for (auto pair = phrase.values; *pair; pair += 2) {
            values[pair[0]] = pair[1];
        }
    }

    std::string key;
    std::string text;
    std::map<std::string, std::string> values;
};

namespace detail {

// Counts the errors that have come from the library.
inline std::atomic<std::uint64_t> library_error_count{0};

inline const char *or_empty(const char *text) { return text ? text : ""; }

}  // namespace detail

// The exception that a failed call throws. A lambda that is passed to `run` may also throw one.
class Error : public std::runtime_error {
public:
    Error(gpuhost_status code, const std::string &message) : runtime_error(message), status(code) {}

    // Copies an error of the library's, which is itself only valid until the thread's next failure.
    explicit Error(const gpuhost_error &error)
        : runtime_error(error.message),
          status(error.status),
          advice(detail::or_empty(error.advice)),
          log(detail::or_empty(error.log)),
          remedy(detail::or_empty(error.remedy)),
          serial_number(++detail::library_error_count) {
        for (auto action : each(error.actions)) {
            actions.push_back({action->kind, action->target});
        }
        for (auto phrase : each(error.message_phrases)) {
            message_phrases.emplace_back(*phrase);
        }
        for (auto phrase : each(error.remedy_phrases)) {
            remedy_phrases.emplace_back(*phrase);
        }
    }

    // Whether the library has reported this very error lately: it is still the thread's last error,
    // and it was thrown after `library_error_count` was `errors_before`. That is false for an error
    // that the application has made itself, or has kept from an earlier call.
    bool is_last_since(std::uint64_t errors_before) const {
        const gpuhost_error *last = gpuhost_last_error();
        if (serial_number <= errors_before || !last) {
            return false;
        }
        return last->status == status && std::string_view(last->message) == what();
    }

    gpuhost_status status;
    // What to do, or empty.
    std::string advice;
    // A compiler's log, or empty.
    std::string log;
    // The advice without commands, to show beside the actions.
    std::string remedy;
    std::vector<Action> actions;
    std::vector<Phrase> message_phrases;
    std::vector<Phrase> remedy_phrases;

private:
    // Its place among the errors that came from the library, or 0 if the application made it.
    std::uint64_t serial_number = 0;
};

// Throws the matching `Error` unless `status`, from a function of gpuhost.h, is GPUHOST_OK.
inline void check(gpuhost_status status) {
    if (status == GPUHOST_OK) {
        return;
    }
    const gpuhost_error *last = gpuhost_last_error();
    if (last && last->status == status) {
        throw Error(*last);
    }
    // The last error is about something else, so only the status is known.
    throw Error(status, "gpuhost's status " + std::to_string(status));
}

namespace detail {

// Runs `body`, a check of a result, and returns its answer. No exception may leave a callback, so a
// check that throws counts as failed.
template <class Body>
bool passes_check(Body body) noexcept {
    try {
        return body();
    } catch (...) {
        return false;
    }
}

// Carries an exception from a callback to the code that called the library.
class ExceptionCarrier {
public:
    // Runs a callback's body. If the body throws, this stores the exception, and returns a status
    // for the callback to fail with.
    template <class Body>
    gpuhost_status capture(Body body) noexcept {
        const std::uint64_t errors_before = library_error_count;
        status = GPUHOST_OK;
        try {
            body();
        } catch (const Error &error) {
            if (error.is_last_since(errors_before)) {
                // A call in `body` has failed with this error. The library still has it, with its
                // advice and its log, and finds it again by its status.
                status = error.status;
            } else {
                // The library does not know this error, so it is told the message.
                status = gpuhost_fail(error.status, error.what());
            }
            exception = std::current_exception();
        } catch (...) {
            status = GPUHOST_OTHER;
            exception = std::current_exception();
        }
        return status;
    }

    // Runs `call`, a call into the library that may run callbacks. If it fails with the same status
    // as the last callback did, that callback was the cause. Its own exception is then thrown
    // instead, so that the application can catch the type that it threw.
    template <class Call>
    auto rethrow_from(Call call) const {
        try {
            return call();
        } catch (const Error &error) {
            if (error.status == status) {
                std::rethrow_exception(exception);
            }
            throw;
        }
    }

private:
    // How the last callback ended, and what it threw if it failed.
    gpuhost_status status = GPUHOST_OK;
    std::exception_ptr exception;
};

}  // namespace detail

}  // namespace gpuhost

#endif
