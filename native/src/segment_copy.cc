#include "segment_copy.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__) && !defined(RAIDEN_PORTABLE)
#define RAIDEN_AVX2
#include <immintrin.h>
#endif

namespace raiden {
namespace {

// The processor cannot foresee a jump to another page, so the walk to it is started early.
const Segment& look_ahead(std::span<const Segment> segments, size_t index) {
  if (index + 1 < segments.size()) __builtin_prefetch(segments[index + 1].source);
  return segments[index];
}

}  // namespace

void plain_copy(std::span<const Segment> segments) {
  for (size_t i = 0; i < segments.size(); ++i) {
    const auto [destination, source, nbytes] = look_ahead(segments, i);
    std::memcpy(destination, source, nbytes);
  }
}

#ifdef RAIDEN_AVX2

namespace {

constexpr size_t kLineBytes = 64;
// The processor's own prefetcher starts anew in every block, which costs small ones a fifth.
constexpr size_t kFetchAheadBytes = 4096;

// Copies whole, aligned lines, and meanwhile fetches as many from `upcoming`.
[[gnu::target("avx2")]] void stream_lines(const Segment& lines, const std::byte* upcoming) {
  const auto [destination, source, nbytes] = lines;
  for (size_t done = 0; done < nbytes; done += kLineBytes) {
    __builtin_prefetch(upcoming + done);
    const auto* from = reinterpret_cast<const __m256i_u*>(source + done);
    auto* to = reinterpret_cast<__m256i*>(destination + done);
    const __m256i low = _mm256_loadu_si256(from);
    const __m256i high = _mm256_loadu_si256(from + 1);
    _mm256_stream_si256(to, low);
    _mm256_stream_si256(to + 1, high);
  }
}

}  // namespace

[[gnu::target("avx2")]] void streaming_copy(std::span<const Segment> segments) {
  for (size_t i = 0; i < segments.size(); ++i) {
    const auto [destination, source, nbytes] = look_ahead(segments, i);
    size_t done = 0;
    if (nbytes >= 4 * kLineBytes) {
      // Only whole cache lines are streamed: a partial one costs a read of memory after all.
      done = -reinterpret_cast<uintptr_t>(destination) % kLineBytes;
      if (done > 0) std::memcpy(destination, source, done);
      const size_t lines_bytes = (nbytes - done) / kLineBytes * kLineBytes;
      const size_t tail_bytes = std::min(lines_bytes, kFetchAheadBytes);
      stream_lines({destination + done, source + done, lines_bytes - tail_bytes},
                   source + done + tail_bytes);
      done += lines_bytes - tail_bytes;
      const bool has_next = i + 1 < segments.size() && segments[i + 1].nbytes >= tail_bytes;
      stream_lines({destination + done, source + done, tail_bytes},
                   has_next ? segments[i + 1].source : source + done);
      done += tail_bytes;
    }
    if (done < nbytes) std::memcpy(destination + done, source + done, nbytes - done);
  }
  _mm_sfence();  // Without it, other threads might not see the bytes.
}

bool streaming_copy_supported() { return __builtin_cpu_supports("avx2"); }

#else

void streaming_copy(std::span<const Segment> segments) { plain_copy(segments); }

bool streaming_copy_supported() { return false; }

#endif

}  // namespace raiden
