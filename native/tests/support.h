// Seeded random caches and block lists, and a slow but plain model to compare the engine with.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "block_cache.h"
#include "options.h"
#include "pattern.h"

namespace raiden::tests {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}
  uint64_t between(uint64_t least, uint64_t most) { return least + random_() % (most - least + 1); }
  bool flip() { return between(0, 1) == 1; }

  // From single bytes up to blocks that are spliced and spread over several streams.
  Geometry geometry() {
    constexpr uint64_t kLargestBlocks[] = {9, 700, 40'000};
    return {between(1, 5), between(1, 24), between(1, kLargestBlocks[between(0, 2)])};
  }

  // A poisoned cache with unaligned shards of unequal sizes. Each is a heap block that ends where
  // the shard does, so that ASan sees a single byte too many.
  std::shared_ptr<BlockCache> cache(const Geometry& geometry) {
    std::vector<std::vector<Region>> layers(geometry.num_layers);
    const bool sharded = flip();
    for (auto& shards : layers) {
      for (uint64_t left = geometry.block_bytes; left > 0;) {
        const uint64_t piece = sharded && shards.size() < 3 ? between(1, left) : left;
        const uint64_t skew = between(0, 63);
        const uint64_t nbytes = piece * geometry.num_blocks;
        const std::shared_ptr<std::byte[]> memory(new std::byte[skew + nbytes]);
        shards.push_back({memory.get() + skew, nbytes, memory});
        left -= piece;
      }
    }
    auto result = std::make_shared<BlockCache>(layers, geometry.num_blocks);
    poison(*result);
    return result;
  }

  // Sources may repeat; destinations never do.
  BlockPairs pairs(uint64_t source_blocks, uint64_t destination_blocks) {
    BlockPairs blocks{{}, first_blocks(destination_blocks)};
    if (flip()) std::shuffle(blocks.destination.begin(), blocks.destination.end(), random_);
    blocks.destination.resize(between(1, destination_blocks));
    const bool in_order = flip();
    for (size_t i = 0; i < blocks.destination.size(); ++i) {
      const uint64_t source = in_order ? i % source_blocks : between(0, source_blocks - 1);
      blocks.source.push_back(static_cast<BlockId>(source));
    }
    return blocks;
  }

 private:
  std::mt19937_64 random_;
};

inline std::string block_content(const BlockCache& cache, uint64_t layer, BlockId block) {
  std::string bytes;
  for (const BlockCache::Shard& shard : cache.shards(layer)) {
    bytes.append(reinterpret_cast<char*>(shard.memory.data) + block * shard.piece_bytes,
                 shard.piece_bytes);
  }
  return bytes;
}

// A filled source, a poisoned destination of another size and sharding, and blocks to move.
struct Scenario {
  explicit Scenario(uint64_t seed) : dice(seed) {
    Geometry geometry = dice.geometry();
    source = dice.cache(geometry);
    fill_pattern(*source, seed);
    geometry.num_blocks = dice.between(1, 24);
    destination = dice.cache(geometry);
    blocks = dice.pairs(source->geometry().num_blocks, geometry.num_blocks);
  }

  uint64_t nbytes() const {
    return blocks.source.size() * source->geometry().num_layers * source->geometry().block_bytes;
  }

  // Whether the listed blocks, and nothing else, have moved.
  bool arrived() const {
    const Geometry& geometry = destination->geometry();
    for (uint64_t layer = 0; layer < geometry.num_layers; ++layer) {
      std::vector<std::string> wanted(
          geometry.num_blocks, std::string(geometry.block_bytes, static_cast<char>(kPoisonByte)));
      for (size_t i = 0; i < blocks.source.size(); ++i) {
        wanted[blocks.destination[i]] = block_content(*source, layer, blocks.source[i]);
      }
      for (BlockId block = 0; block < geometry.num_blocks; ++block) {
        if (block_content(*destination, layer, block) != wanted[block]) return false;
      }
    }
    return true;
  }

  Dice dice;
  std::shared_ptr<BlockCache> source;
  std::shared_ptr<BlockCache> destination;
  BlockPairs blocks;
};

inline std::vector<Link> links_to(const std::vector<std::string>& endpoints) {
  std::vector<Link> links;
  for (const std::string& endpoint : endpoints) links.push_back({endpoint});
  return links;
}

// The message of the exception that `action` throws; empty if it throws none.
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

#define CHECK_FAILS_WITH(expression, words)                         \
  do {                                                              \
    const std::string said = error_of([&] { (void)(expression); }); \
    CHECK_MESSAGE(said.find(words) != std::string::npos, said);     \
  } while (false)

}  // namespace raiden::tests
