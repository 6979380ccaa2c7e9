#include "deadline.h"

#include <utility>

#include "bounds.h"
#include "error.h"

namespace raiden {
namespace {

thread_local bool (*interrupt_pending)() = nullptr;
thread_local Clock::time_point next_interrupt_check;

}  // namespace

InterruptScope::InterruptScope(bool (*pending)())
    : outer_(std::exchange(interrupt_pending, pending)) {
  next_interrupt_check = Clock::now() + kWaitSlice;
}

InterruptScope::~InterruptScope() { interrupt_pending = outer_; }

void check_interrupt() {
  if (!interrupt_pending || Clock::now() < next_interrupt_check) return;
  if (interrupt_pending()) throw Interrupted();
  next_interrupt_check = Clock::now() + kWaitSlice;
}

void check_timeout(double timeout_s) {
  require(timeout_s > 0 && timeout_s <= kMaxTimeoutSeconds,
          "timeout_s must be above 0 and at most ", kMaxTimeoutSeconds, ", not ", timeout_s);
}

Deadline::Deadline(double timeout_s, const Cancellation* cancellation)
    : timeout_s_(timeout_s),
      time_(Clock::now() +
            std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(timeout_s))),
      cancellation_(cancellation) {}

Deadline Deadline::with(const Cancellation& cancellation) const {
  Deadline result = *this;
  result.cancellation_ = &cancellation;
  return result;
}

}  // namespace raiden
