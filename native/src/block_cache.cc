#include "block_cache.h"

#include <algorithm>
#include <utility>

#include "bounds.h"
#include "error.h"
#include "host_buffer.h"

namespace raiden {
namespace {

void check_num_blocks(uint64_t num_blocks) {
  require(num_blocks >= 1 && num_blocks <= kMaxBlocks, "num_blocks must be from 1 to ", kMaxBlocks,
          ", not ", num_blocks);
}

// Layers that alias each other would be moved from the CPU's cache, and overwrite each other.
void check_disjoint(const std::vector<std::vector<Region>>& layers) {
  std::vector<std::pair<uintptr_t, size_t>> extents;
  for (const auto& layer : layers) {
    for (const Region& region : layer) {
      extents.emplace_back(reinterpret_cast<uintptr_t>(region.data), region.nbytes);
    }
  }
  std::sort(extents.begin(), extents.end());
  for (size_t i = 1; i < extents.size(); ++i) {
    require(extents[i].first - extents[i - 1].first >= extents[i - 1].second,
            "a cache's layers and shards must not share memory");
  }
}

}  // namespace

Region Region::allocate(uint64_t nbytes, const std::vector<int>& numa_nodes) {
  auto buffer = std::make_shared<HostBuffer>(nbytes, numa_nodes);
  return {buffer->data(), buffer->nbytes(), buffer};
}

void Geometry::check() const {
  require(num_layers >= 1 && num_layers <= kMaxLayers, "num_layers must be from 1 to ", kMaxLayers,
          ", not ", num_layers);
  check_num_blocks(num_blocks);
  require(block_bytes >= 1, "a block needs at least one byte");
  require(block_bytes <= kMaxBytes / (num_layers * num_blocks), num_layers, " layers of ",
          num_blocks, " blocks of ", block_bytes, " bytes exceed the limit of ", kMaxBytes,
          " bytes");
}

void Geometry::check_matches(const Geometry& other) const {
  require(num_layers == other.num_layers && block_bytes == other.block_bytes,
          "the geometries differ: ", num_layers, " layers with blocks of ", block_bytes,
          " bytes against ", other.num_layers, " layers with blocks of ", other.block_bytes,
          " bytes");
}

BlockCache::BlockCache(const std::vector<std::vector<Region>>& layers, uint64_t num_blocks)
    : geometry_{layers.size(), num_blocks, 0} {
  check_num_blocks(num_blocks);
  for (const auto& regions : layers) {
    const size_t index = layers_.size();
    auto& shards = layers_.emplace_back();
    uint64_t block_bytes = 0;
    for (const Region& region : regions) {
      require(region.data && region.nbytes > 0 && region.nbytes <= kMaxBytes &&
                  region.nbytes % num_blocks == 0,
              "layer ", index, ": ", region.nbytes, " bytes cannot be cut into ", num_blocks,
              " equal blocks");
      shards.push_back({region, region.nbytes / num_blocks});
      block_bytes += shards.back().piece_bytes;
      smallest_piece_bytes_ = std::min(smallest_piece_bytes_, shards.back().piece_bytes);
    }
    if (index == 0) geometry_.block_bytes = block_bytes;
    require(block_bytes == geometry_.block_bytes, "layer ", index, " has blocks of ", block_bytes,
            " bytes, but layer 0 has blocks of ", geometry_.block_bytes);
  }
  geometry_.check();
  check_disjoint(layers);
}

std::shared_ptr<BlockCache> BlockCache::allocate(const Geometry& geometry,
                                                 const std::vector<int>& numa_nodes) {
  geometry.check();
  const Region memory = Region::allocate(geometry.nbytes(), numa_nodes);
  const size_t layer_bytes = geometry.num_blocks * geometry.block_bytes;
  std::vector<std::vector<Region>> layers;
  for (size_t layer = 0; layer < geometry.num_layers; ++layer) {
    layers.push_back({memory.slice(layer * layer_bytes, layer_bytes)});
  }
  return std::make_shared<BlockCache>(layers, geometry.num_blocks);
}

SpanCursor::SpanCursor(const BlockView& view, uint64_t skip_bytes)
    : cache_(view.cache),
      later_layers_(view.stripe.slice(skip_bytes / cache_.geometry().block_bytes, UINT64_MAX)) {
  for (size_t left = skip_bytes % cache_.geometry().block_bytes; left > 0;) {
    left -= next(left).size();
  }
}

std::span<std::byte> SpanCursor::take_piece() {
  if (run_.empty()) {
    if (later_layers_.count == 0) return {};
    run_ = later_layers_.first_run();
    shards_ = &cache_.shards(later_layers_.first_layer());
    later_layers_ = later_layers_.slice(run_.size(), UINT64_MAX);
  }
  const std::span<std::byte> piece = (*shards_)[shard_].piece(run_.front());
  if (++shard_ == shards_->size()) {
    shard_ = 0;
    run_ = run_.subspan(1);
  }
  return piece;
}

std::span<std::byte> SpanCursor::next(size_t max_bytes) {
  if (piece_.empty()) piece_ = take_piece();
  std::byte* const start = piece_.data();
  size_t length = 0;
  while (!piece_.empty() && piece_.data() == start + length && length < max_bytes) {
    const size_t taken = std::min(piece_.size(), max_bytes - length);
    length += taken;
    piece_ = taken == piece_.size() ? take_piece() : piece_.subspan(taken);
  }
  return {start, length};
}

}  // namespace raiden
