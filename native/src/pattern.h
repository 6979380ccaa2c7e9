// Test patterns in which every word depends on seed, layer, block and offset.
//
// With `first_layer`, a cache stands for some layers of a larger one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "block_cache.h"

namespace raiden {

// No block of a pattern begins with it, so even a one-byte block that never arrived is noticed.
inline constexpr uint8_t kPoisonByte = 0xA5;

struct Mismatch {
  uint64_t layer;
  BlockId block;
  uint64_t byte;
  std::optional<BlockId> source_block;  // Absent where poison belongs.
  uint8_t expected;
  uint8_t actual;

  std::string describe() const;
};

void fill_pattern(const BlockCache& cache, uint64_t seed, uint64_t first_layer = 0);
void poison(const BlockCache& cache);

// Checks that each destination block holds the pattern of its source block and, if asked, that
// all others hold poison. Returns the mismatch with the lowest layer, block and byte.
std::optional<Mismatch> verify_pattern(const BlockCache& cache, uint64_t seed,
                                       const BlockPairs& blocks, bool others_poisoned = false,
                                       uint64_t first_layer = 0);

}  // namespace raiden
