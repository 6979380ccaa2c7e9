// Lists of block ids, and the stripes that a transfer of such a list is cut into.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace raiden {

using BlockId = uint32_t;
using BlockList = std::vector<BlockId>;

// 0, 1, ..., count - 1.
BlockList first_blocks(uint64_t count);

// Throws unless every id is below `num_blocks`. `side` names the list in the message.
void check_blocks(const BlockList& blocks, uint64_t num_blocks, const char* side);

// Block `source[i]` goes to block `destination[i]`, in every layer.
struct BlockPairs {
  BlockList source;
  BlockList destination;

  // An absent list is 0, 1, 2, ...; if both are absent, `all` blocks move.
  static BlockPairs of(std::optional<BlockList> source, std::optional<BlockList> destination,
                       uint64_t all);

  // Throws unless the lists match, fit the caches, and write no block twice.
  void check(uint64_t source_num_blocks, uint64_t destination_num_blocks) const;
};

class BlockSet {
 public:
  BlockSet() = default;
  BlockSet(const BlockList& blocks, uint64_t num_blocks);
  std::optional<BlockId> first_absent(std::span<const BlockId> blocks) const;

 private:
  std::vector<bool> present_;
};

// A transfer moves its list's blocks of layer 0, then those of layer 1, and so on. A stripe is
// `count` consecutive blocks of that sequence, from position `first`. It does not own its ids.
struct Stripe {
  // The whole list; or, from the wire, only the ids of the positions from `origin` on.
  std::span<const BlockId> ids;
  uint64_t list_size = 0;
  uint64_t first = 0;
  uint64_t count = 0;
  uint64_t origin = 0;

  static Stripe whole(std::span<const BlockId> list, uint64_t num_layers) {
    return {list, list.size(), 0, list.size() * num_layers, 0};
  }

  // At most `length` blocks, after skipping `skip`.
  Stripe slice(uint64_t skip, uint64_t length) const {
    return {ids, list_size, first + skip, std::min(length, count - skip), origin};
  }

  // One of `parts` nearly equal slices.
  Stripe share(uint64_t index, uint64_t parts) const {
    const uint64_t begin = count * index / parts;
    return slice(begin, count * (index + 1) / parts - begin);
  }

  uint64_t first_layer() const { return first / list_size; }

  // The stripe's blocks in its first layer.
  std::span<const BlockId> first_run() const {
    return ids.subspan((first - origin) % list_size,
                       std::min(count, list_size - first % list_size));
  }
};

}  // namespace raiden
