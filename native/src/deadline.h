// The three ways in which a wait ends early: its deadline, a cancellation, an interrupt.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace raiden {

using Clock = std::chrono::steady_clock;

// No wait sleeps longer than this before it looks for a reason to end.
inline constexpr std::chrono::milliseconds kWaitSlice{50};

inline int64_t nanoseconds_since(Clock::time_point start) {
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

// While it lives, this thread's waits and long loops ask `pending` about once a wait slice,
// with no lock held, and throw Interrupted if it says so. This is how Ctrl-C reaches the engine.
class InterruptScope {
 public:
  explicit InterruptScope(bool (*pending)());
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  bool (*outer_)();
};

void check_interrupt();

// A flag that any thread may raise. It also counts as raised when its parent is.
class Cancellation {
 public:
  explicit Cancellation(const Cancellation* parent = nullptr) : parent_(parent) {}
  void cancel() { raised_ = true; }
  bool cancelled() const { return raised_ || (parent_ && parent_->cancelled()); }

 private:
  const Cancellation* parent_;
  std::atomic<bool> raised_ = false;
};

void check_timeout(double timeout_s);

class Deadline {
 public:
  // `cancellation` must outlive the deadline.
  explicit Deadline(double timeout_s, const Cancellation* cancellation = nullptr);
  Deadline with(const Cancellation& cancellation) const;

  Clock::time_point time() const { return time_; }
  double timeout_s() const { return timeout_s_; }
  bool expired() const { return Clock::now() >= time_; }
  bool cancelled() const { return cancellation_ && cancellation_->cancelled(); }

 private:
  double timeout_s_;
  Clock::time_point time_;
  const Cancellation* cancellation_;
};

// Waits until `ready()`, which runs under the lock. Returns false if `limit` comes first.
template <class Ready>
bool wait_interruptibly(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                        Ready ready, Clock::time_point limit = Clock::time_point::max()) {
  while (!changed.wait_until(lock, std::min(limit, Clock::now() + kWaitSlice), ready)) {
    if (Clock::now() >= limit) return false;
    lock.unlock();
    check_interrupt();
    lock.lock();
  }
  return true;
}

}  // namespace raiden
