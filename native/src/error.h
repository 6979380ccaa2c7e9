// The engine's exceptions. A bad argument is a std::invalid_argument.
#pragma once

#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>

namespace raiden {

// A transfer failed at run time. The message names the peer and the cause.
class TransferError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The calling thread's InterruptScope asked to stop.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // Unlike a string, it is copied without allocating.
};

template <class Part>
void append_text(std::string& out, const Part& part) {
  if constexpr (std::is_floating_point_v<Part>) {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%g", part);
    out += digits;
  } else if constexpr (std::is_integral_v<Part>) {
    out += std::to_string(part);
  } else {
    out += part;
  }
}

// Joins strings and numbers into a message.
template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

// Checks an argument. The message is only put together if the check fails.
template <class... Parts>
void require(bool holds, const Parts&... message) {
  if (!holds) throw std::invalid_argument(text(message...));
}

inline std::string errno_text(int code) { return std::generic_category().message(code); }

}  // namespace raiden
