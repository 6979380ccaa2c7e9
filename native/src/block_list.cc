#include "block_list.h"

#include <numeric>

#include "bounds.h"
#include "error.h"

namespace raiden {
namespace {

std::optional<BlockId> find_repeat(const BlockList& blocks, uint64_t num_blocks) {
  // A bitmap of a large cache would dominate the time of a tiny transfer.
  if (blocks.size() < num_blocks / 1024) {
    BlockList sorted = blocks;
    std::sort(sorted.begin(), sorted.end());
    const auto repeat = std::adjacent_find(sorted.begin(), sorted.end());
    return repeat == sorted.end() ? std::nullopt : std::optional(*repeat);
  }
  std::vector<bool> seen(num_blocks);
  for (BlockId block : blocks) {
    if (seen[block]) return block;
    seen[block] = true;
  }
  return std::nullopt;
}

}  // namespace

BlockList first_blocks(uint64_t count) {
  BlockList blocks(count);
  std::iota(blocks.begin(), blocks.end(), BlockId{0});
  return blocks;
}

void check_blocks(const BlockList& blocks, uint64_t num_blocks, const char* side) {
  require(blocks.size() <= kMaxBlocks, "a block list holds at most ", kMaxBlocks, " blocks, not ",
          blocks.size());
  for (BlockId block : blocks) {
    require(block < num_blocks, side, " block ", block, " is outside a cache of ", num_blocks,
            " blocks");
  }
}

BlockPairs BlockPairs::of(std::optional<BlockList> source, std::optional<BlockList> destination,
                          uint64_t all) {
  if (!source) source = first_blocks(destination ? destination->size() : all);
  if (!destination) destination = first_blocks(source->size());
  return {std::move(*source), std::move(*destination)};
}

void BlockPairs::check(uint64_t source_num_blocks, uint64_t destination_num_blocks) const {
  require(source.size() == destination.size(), "there are ", source.size(), " source blocks but ",
          destination.size(), " destination blocks");
  check_blocks(source, source_num_blocks, "source");
  check_blocks(destination, destination_num_blocks, "destination");
  const std::optional<BlockId> repeat = find_repeat(destination, destination_num_blocks);
  require(!repeat, "destination block ", repeat.value_or(0), " is listed twice");
}

BlockSet::BlockSet(const BlockList& blocks, uint64_t num_blocks) : present_(num_blocks) {
  check_blocks(blocks, num_blocks, "armed");
  for (BlockId block : blocks) present_[block] = true;
}

std::optional<BlockId> BlockSet::first_absent(std::span<const BlockId> blocks) const {
  for (BlockId block : blocks) {
    if (block >= present_.size() || !present_[block]) return block;
  }
  return std::nullopt;
}

}  // namespace raiden
