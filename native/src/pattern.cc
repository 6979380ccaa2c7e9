#include "pattern.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>

#include "bounds.h"
#include "error.h"
#include "worker.h"

namespace raiden {
namespace {

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
constexpr uint64_t kScrambler = 0xD6E8FEB86659FD93;
constexpr uint64_t kPatternPieceBytes = 4 * kMiB;
constexpr size_t kCacheLineBytes = 64;

// One-to-one, so no two words of a block are equal.
uint64_t scramble(uint64_t value) {
  value = (value ^ (value >> 32)) * kScrambler;
  return value ^ (value >> 32);
}

uint64_t block_key(uint64_t seed, uint64_t layer, uint64_t block) {
  uint64_t key = 0;
  for (uint64_t part : {seed, layer, block}) key = scramble(scramble(key + kGoldenRatio + part));
  return key;
}

#if defined(__x86_64__) && !defined(RAIDEN_PORTABLE)

// Four words at once. Wider vectors would slow some processors' clocks for the next timed call.
using FourWords [[gnu::vector_size(32)]] = uint64_t;

[[gnu::always_inline]] inline size_t generate_by_fours(uint64_t counter, std::span<std::byte> out) {
  FourWords counters = counter + FourWords{0, 1, 2, 3} * kGoldenRatio;
  size_t done = 0;
  for (; done + sizeof counters <= out.size(); done += sizeof counters) {
    FourWords words = (counters ^ (counters >> 32)) * kScrambler;
    words ^= words >> 32;
    std::memcpy(&out[done], &words, sizeof words);
    counters += 4 * kGoldenRatio;
  }
  return done;
}

[[gnu::target("avx512dq,avx512vl")]] size_t generate_avx512(uint64_t counter,
                                                            std::span<std::byte> out) {
  return generate_by_fours(counter, out);
}

[[gnu::target("avx2")]] size_t generate_avx2(uint64_t counter, std::span<std::byte> out) {
  return generate_by_fours(counter, out);
}

// Writes as many of the words from `counter` on as it can, and returns their bytes.
size_t generate_vectors(uint64_t counter, std::span<std::byte> out) {
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return generate_avx512(counter, out);
  }
  return __builtin_cpu_supports("avx2") ? generate_avx2(counter, out) : 0;
}

#else

size_t generate_vectors(uint64_t, std::span<std::byte>) { return 0; }

#endif

// Writes a block's pattern from byte `offset` on. Words are little-endian on every processor.
void generate(uint64_t key, uint64_t offset, std::span<std::byte> out) {
  const auto byte_at = [key](uint64_t at) {
    return static_cast<std::byte>(scramble(key + at / 8 * kGoldenRatio) >> (at % 8 * 8));
  };
  size_t done = 0;
  for (; done < out.size() && (offset + done) % 8 != 0; ++done) out[done] = byte_at(offset + done);
  done += generate_vectors(key + (offset + done) / 8 * kGoldenRatio, out.subspan(done));
  for (uint64_t counter = key + (offset + done) / 8 * kGoldenRatio; done + 8 <= out.size();
       done += 8, counter += kGoldenRatio) {
    uint64_t word = scramble(counter);
    if constexpr (std::endian::native == std::endian::big) word = __builtin_bswap64(word);
    std::memcpy(&out[done], &word, 8);
  }
  for (; done < out.size(); ++done) out[done] = byte_at(offset + done);
  if (offset == 0 && out[0] == std::byte{kPoisonByte}) out[0] = ~out[0];
}

struct Place {
  uint64_t layer;
  BlockId block;
  uint64_t offset;
};

// Calls visit(place, bytes) for every block's piece of every shard, on several threads.
template <class Visit>
void for_each_piece(const BlockCache& cache, Visit visit) {
  const Geometry& geometry = cache.geometry();
  const uint64_t all_blocks = geometry.num_layers * geometry.num_blocks;
  const uint64_t batch = std::max<uint64_t>(1, kPatternPieceBytes / geometry.block_bytes);
  const uint64_t batches = (all_blocks + batch - 1) / batch;
  ThreadPool(batches > 1 ? 0 : 1).for_each(batches, [&](uint64_t index) {
    for (uint64_t at = index * batch; at < std::min(all_blocks, (index + 1) * batch); ++at) {
      Place place{at / geometry.num_blocks, static_cast<BlockId>(at % geometry.num_blocks), 0};
      for (const BlockCache::Shard& shard : cache.shards(place.layer)) {
        visit(place, shard.piece(place.block));
        place.offset += shard.piece_bytes;
      }
    }
  });
}

std::optional<Mismatch> compare(uint64_t seed, const Place& place, std::optional<BlockId> source,
                                std::span<const std::byte> actual) {
  alignas(kCacheLineBytes) std::byte expected[kKiB];
  if (!source) std::memset(expected, kPoisonByte, std::min(sizeof expected, actual.size()));
  const uint64_t key = block_key(seed, place.layer, source.value_or(0));
  for (size_t done = 0; done < actual.size(); done += sizeof expected) {
    const size_t length = std::min(sizeof expected, actual.size() - done);
    // Memory delivers later bytes while these are worked out.
    const size_t ahead = done + 2 * sizeof expected;
    for (size_t at = ahead; at < std::min(ahead + length, actual.size()); at += kCacheLineBytes) {
      __builtin_prefetch(&actual[at]);
    }
    if (source) generate(key, place.offset + done, {expected, length});
    if (std::memcmp(expected, &actual[done], length) == 0) continue;
    size_t bad = 0;
    while (bad + 1 < length && expected[bad] == actual[done + bad]) ++bad;
    return Mismatch{place.layer,
                    place.block,
                    place.offset + done + bad,
                    source,
                    static_cast<uint8_t>(expected[bad]),
                    static_cast<uint8_t>(actual[done + bad])};
  }
  return std::nullopt;
}

}  // namespace

std::string Mismatch::describe() const {
  char values[48];
  std::snprintf(values, sizeof values, "is 0x%02x but should be 0x%02x", actual, expected);
  return text("layer ", layer, ", block ", block, ", byte ", byte, " ", values,
              source_block ? text(" (from source block ", *source_block, ")")
                           : " (the block was not part of the transfer)");
}

void fill_pattern(const BlockCache& cache, uint64_t seed, uint64_t first_layer) {
  for_each_piece(cache, [&](const Place& place, std::span<std::byte> bytes) {
    generate(block_key(seed, first_layer + place.layer, place.block), place.offset, bytes);
  });
}

void poison(const BlockCache& cache) {
  for_each_piece(cache, [](const Place&, std::span<std::byte> bytes) {
    std::memset(bytes.data(), kPoisonByte, bytes.size());
  });
}

std::optional<Mismatch> verify_pattern(const BlockCache& cache, uint64_t seed,
                                       const BlockPairs& blocks, bool others_poisoned,
                                       uint64_t first_layer) {
  blocks.check(kMaxBlocks, cache.geometry().num_blocks);
  std::vector<std::optional<BlockId>> source_of(cache.geometry().num_blocks);
  for (size_t i = 0; i < blocks.source.size(); ++i) {
    source_of[blocks.destination[i]] = blocks.source[i];
  }

  std::mutex mutex;
  std::optional<Mismatch> first;
  for_each_piece(cache, [&](Place place, std::span<std::byte> bytes) {
    if (!source_of[place.block] && !others_poisoned) return;
    place.layer += first_layer;
    const std::optional<Mismatch> found = compare(seed, place, source_of[place.block], bytes);
    if (!found) return;
    const std::lock_guard lock(mutex);
    if (!first || std::tie(found->layer, found->block, found->byte) <
                      std::tie(first->layer, first->block, first->byte)) {
      first = found;
    }
  });
  return first;
}

}  // namespace raiden
