#include "copier.h"

#include <array>

#include "bounds.h"
#include "error.h"
#include "segment_copy.h"

namespace raiden {
namespace {

// Threads take this much at a time: little enough to end together, enough to amortise a wake-up.
constexpr uint64_t kCopyPieceBytes = 1 * kMiB;

// Source and destination must both fit the cache for ordinary stores to win. A large server's
// cache is shared among many cores, so only so much of it can be counted on.
uint64_t cacheable_bytes() {
  static const uint64_t bytes = std::min(last_level_cache_bytes() / 2, 16 * kMiB);
  return bytes;
}

// Segments are listed first and copied afterwards: small blocks are copied a tenth slower when
// the cursors' work comes between them.
void copy_bytes(SpanCursor source, SpanCursor destination, size_t nbytes, CopyPath path) {
  std::array<Segment, 256> batch;
  std::span<std::byte> to;
  while (nbytes > 0) {
    size_t count = 0;
    for (; count < batch.size() && nbytes > 0; ++count) {
      if (to.empty()) to = destination.next(nbytes);
      const std::span<std::byte> from = source.next(to.size());
      batch[count] = {to.data(), from.data(), from.size()};
      to = to.subspan(from.size());
      nbytes -= from.size();
    }
    (path == CopyPath::kAvx2Stream ? streaming_copy : plain_copy)({batch.data(), count});
  }
}

}  // namespace

const char* name_of(CopyPath path) {
  return path == CopyPath::kAvx2Stream ? "avx2-stream" : "memcpy";
}

Copier::Copier(size_t threads, bool streaming_stores)
    : pool_(threads),
      stream_above_bytes_(streaming_stores && streaming_copy_supported() ? cacheable_bytes()
                                                                         : UINT64_MAX) {}

void Copier::copy(const BlockCache& source, const BlockCache& destination,
                  const BlockPairs& blocks) {
  const Geometry& geometry = source.geometry();
  geometry.check_matches(destination.geometry());
  blocks.check(geometry.num_blocks, destination.geometry().num_blocks);
  if (source.shards(0)[0].memory.data == destination.shards(0)[0].memory.data) {
    const BlockSet read(blocks.source, geometry.num_blocks);
    for (const BlockId& block : blocks.destination) {
      require(read.first_absent({&block, 1}).has_value(), "block ", block,
              " is both a source and a destination in the same memory");
    }
  }
  copy({source, Stripe::whole(blocks.source, geometry.num_layers)},
       {destination, Stripe::whole(blocks.destination, geometry.num_layers)});
}

void Copier::copy(const BlockView& source, const BlockView& destination) {
  // A slice of a large transfer is pushed out of the cache by the rest, so the whole decides.
  const Geometry& geometry = destination.cache.geometry();
  const uint64_t whole_bytes =
      destination.stripe.list_size * geometry.num_layers * geometry.block_bytes;
  const CopyPath path =
      whole_bytes > stream_above_bytes_ ? CopyPath::kAvx2Stream : CopyPath::kMemcpy;
  path_ = path;

  const uint64_t nbytes = source.nbytes();
  pool_.for_each((nbytes + kCopyPieceBytes - 1) / kCopyPieceBytes, [&](uint64_t piece) {
    const uint64_t offset = piece * kCopyPieceBytes;
    copy_bytes(SpanCursor(source, offset), SpanCursor(destination, offset),
               std::min(kCopyPieceBytes, nbytes - offset), path);
  });
}

}  // namespace raiden
