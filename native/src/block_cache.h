#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "block_list.h"

namespace raiden {

// Contiguous writable memory. It stays valid for as long as `owner` is held.
struct Region {
  std::byte* data = nullptr;
  size_t nbytes = 0;
  std::shared_ptr<void> owner;

  static Region allocate(uint64_t nbytes, const std::vector<int>& numa_nodes = {});
  Region slice(size_t offset, size_t length) const { return {data + offset, length, owner}; }
};

struct Geometry {
  uint64_t num_layers = 0;
  uint64_t num_blocks = 0;
  uint64_t block_bytes = 0;

  uint64_t nbytes() const { return num_layers * num_blocks * block_bytes; }
  void check() const;
  // Throws unless blocks can move between the two; their numbers of blocks may differ.
  void check_matches(const Geometry& other) const;
};

// Layers of equal blocks in host memory. A layer has one or more shards. Each shard is cut into
// `num_blocks` equal pieces, and a block is its pieces from all shards, one after another.
class BlockCache {
 public:
  struct Shard {
    Region memory;
    size_t piece_bytes;

    std::span<std::byte> piece(uint64_t block) const {
      return {memory.data + block * piece_bytes, piece_bytes};
    }
  };

  BlockCache(const std::vector<std::vector<Region>>& layers, uint64_t num_blocks);
  static std::shared_ptr<BlockCache> allocate(const Geometry& geometry,
                                              const std::vector<int>& numa_nodes = {});

  const Geometry& geometry() const { return geometry_; }
  const std::vector<Shard>& shards(uint64_t layer) const { return layers_[layer]; }
  size_t smallest_piece_bytes() const { return smallest_piece_bytes_; }

 private:
  Geometry geometry_;
  std::vector<std::vector<Shard>> layers_;
  size_t smallest_piece_bytes_ = SIZE_MAX;
};

// Some blocks of a cache, seen as one sequence of bytes. It owns neither the cache nor the ids.
struct BlockView {
  const BlockCache& cache;
  Stripe stripe;

  uint64_t nbytes() const { return stripe.count * cache.geometry().block_bytes; }
};

// Walks through a view's bytes, one contiguous span at a time.
class SpanCursor {
 public:
  explicit SpanCursor(const BlockView& view, uint64_t skip_bytes = 0);

  // The next span, of at most `max_bytes`; empty at the end. Adjacent blocks come as one span.
  std::span<std::byte> next(size_t max_bytes);

 private:
  std::span<std::byte> take_piece();

  const BlockCache& cache_;
  Stripe later_layers_;
  std::span<const BlockId> run_;  // What is left of the current layer.
  const std::vector<BlockCache::Shard>* shards_ = nullptr;
  size_t shard_ = 0;
  std::span<std::byte> piece_;  // Taken, but not yet given out.
};

}  // namespace raiden
