#pragma once

#include <functional>
#include <vector>

#include "connection.h"
#include "device.h"

namespace raiden {

struct SlotLayout {
  uint64_t num_slots;  // 0: no staging, and `slot_blocks` is only the most in a frame.
  uint64_t slot_blocks;
  uint64_t block_bytes;

  uint64_t nbytes() const { return num_slots * slot_blocks * block_bytes; }
};

struct HopTimes {
  int64_t copy_busy_ns = 0;
  int64_t wire_busy_ns = 0;
};

// One stream's staging slots, and the thread that copies between them and the device. While
// that thread fills or drains one slot, the calling thread has another on the wire.
class Staging {
 public:
  Staging(Device& device, const SlotLayout& layout, int numa_node);

  // Both sides must use the same `slot_blocks`, which may not exceed the layout's.
  HopTimes send(Connection& connection, const Stripe& blocks, uint64_t slot_blocks,
                const Deadline& deadline);
  HopTimes receive(Connection& connection, const Stripe& blocks, uint64_t slot_blocks,
                   const Deadline& deadline);

 private:
  // Handles the blocks of one slot, and returns the nanoseconds that it was busy.
  using Step = std::function<int64_t(const Stripe& blocks, const BlockView& slot)>;
  // Takes the device's own memory for the slots.
  HopTimes in_place(const Stripe& blocks, uint64_t slot_blocks, const Step& wire);
  HopTimes overlap(const Stripe& blocks, uint64_t slot_blocks, bool copy_first, const Step& copy,
                   const Step& wire);

  Device& device_;
  std::vector<BlockCache> slots_;
  BlockList slot_order_;
  Copier copier_{1};
  Worker copy_thread_;
};

}  // namespace raiden
