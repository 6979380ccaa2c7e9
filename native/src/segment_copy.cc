#include "segment_copy.h"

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

[[gnu::target("avx2")]] void streaming_copy(std::span<const Segment> segments) {
  // Only whole cache lines are streamed: a partial one costs a read of memory after all.
  constexpr size_t kLineBytes = 64;
  for (size_t i = 0; i < segments.size(); ++i) {
    const auto [destination, source, nbytes] = look_ahead(segments, i);
    size_t done = 0;
    if (nbytes >= 4 * kLineBytes) {
      done = -reinterpret_cast<uintptr_t>(destination) % kLineBytes;
      if (done > 0) std::memcpy(destination, source, done);
      for (; done + kLineBytes <= nbytes; done += kLineBytes) {
        const auto* from = reinterpret_cast<const __m256i_u*>(source + done);
        auto* to = reinterpret_cast<__m256i*>(destination + done);
        const __m256i low = _mm256_loadu_si256(from);
        const __m256i high = _mm256_loadu_si256(from + 1);
        _mm256_stream_si256(to, low);
        _mm256_stream_si256(to + 1, high);
      }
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
