#include "staging.h"

namespace raiden {
namespace {

// Hands slots from the side that fills them to the side that drains them, and back.
class SlotRing {
 public:
  explicit SlotRing(uint64_t num_slots) : num_slots_(num_slots) {}

  // Waits until the side may use its next slot. False: the other side has failed.
  bool acquire(bool filling) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] {
      return broken_ || (filling ? filled_ - drained_ < num_slots_ : drained_ < filled_);
    });
    return !broken_;
  }

  void release(bool filling) {
    {
      const std::lock_guard lock(mutex_);
      ++(filling ? filled_ : drained_);
    }
    changed_.notify_one();
  }

  void break_off() {
    const std::lock_guard lock(mutex_);
    broken_ = true;
    changed_.notify_all();
  }

 private:
  const uint64_t num_slots_;
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t filled_ = 0;
  uint64_t drained_ = 0;
  bool broken_ = false;
};

template <class Action>
int64_t timed_ns(Action action) {
  const Clock::time_point start = Clock::now();
  action();
  return nanoseconds_since(start);
}

// Past the deadline the read may have been reported as failed, and its blocks reused.
void check_time_left(const Deadline& deadline, const char* hop) {
  if (!deadline.expired()) return;
  throw TransferError(text("timed out after ", deadline.timeout_s(), " s during ", hop));
}

}  // namespace

Staging::Staging(Device& device, const SlotLayout& layout, int numa_node)
    : device_(device), slot_order_(first_blocks(layout.slot_blocks)), copy_thread_(numa_node) {
  if (layout.num_slots == 0) return;
  const Region memory = Region::allocate(layout.nbytes(), {numa_node});
  const size_t slot_bytes = layout.slot_blocks * layout.block_bytes;
  for (size_t slot = 0; slot < layout.num_slots; ++slot) {
    slots_.push_back({{{memory.slice(slot * slot_bytes, slot_bytes)}}, layout.slot_blocks});
  }
}

HopTimes Staging::send(Connection& connection, const Stripe& blocks, uint64_t slot_blocks,
                       const Deadline& deadline) {
  return overlap(
      blocks, slot_blocks, /*copy_first=*/true,
      [&](const Stripe& part, const BlockView& slot) {
        check_time_left(deadline, "D2H");
        return timed_ns([&] { device_.d2h(part, slot, copier_); });
      },
      [&](const Stripe&, const BlockView& slot) {
        // The kernel copies the slot, which is then free at once. A spliced slot would be tied
        // up for a whole round trip. The cache itself stays as it is until the read has ended.
        const bool zero_copy = slots_.empty() && connection.should_splice(slot);
        connection.send(wire::Data{false}, slot, deadline, zero_copy);
        return int64_t{0};
      });
}

HopTimes Staging::receive(Connection& connection, const Stripe& blocks, uint64_t slot_blocks,
                          const Deadline& deadline) {
  return overlap(
      blocks, slot_blocks, /*copy_first=*/false,
      [&](const Stripe& part, const BlockView& slot) {
        check_time_left(deadline, "H2D");
        return timed_ns([&] { device_.h2d(part, slot, copier_); });
      },
      [&](const Stripe&, const BlockView& slot) {
        // Until the header comes, we may be waiting for the sender's D2H, not for the wire.
        const wire::Header header = connection.receive_header(deadline);
        return timed_ns([&] {
          connection.receive<wire::Data>(header, deadline);
          connection.receive_payload(header, slot, deadline);
        });
      });
}

HopTimes Staging::in_place(const Stripe& blocks, uint64_t slot_blocks, const Step& wire) {
  HopTimes times;
  for (uint64_t done = 0; done < blocks.count; done += slot_blocks) {
    const Stripe part = blocks.slice(done, slot_blocks);
    times.wire_busy_ns += wire(part, {*device_.memory(), part});
  }
  return times;
}

HopTimes Staging::overlap(const Stripe& blocks, uint64_t slot_blocks, bool copy_first,
                          const Step& copy, const Step& wire) {
  if (slots_.empty()) return in_place(blocks, slot_blocks, wire);
  SlotRing ring(slots_.size());
  const auto run_side = [&](const Step& step, bool filling, int64_t& busy_ns) {
    try {
      for (uint64_t turn = 0; turn * slot_blocks < blocks.count && ring.acquire(filling); ++turn) {
        const Stripe part = blocks.slice(turn * slot_blocks, slot_blocks);
        const Stripe in_slot = Stripe::whole({slot_order_.data(), part.count}, 1);
        busy_ns += step(part, {slots_[turn % slots_.size()], in_slot});
        ring.release(filling);
      }
    } catch (const std::exception&) {
      ring.break_off();
      throw;
    }
  };
  HopTimes times;
  TaskGroup group;
  group.run_on(copy_thread_, [&] { run_side(copy, copy_first, times.copy_busy_ns); });
  group.run_here([&] { run_side(wire, !copy_first, times.wire_busy_ns); });
  group.finish();
  return times;
}

}  // namespace raiden
