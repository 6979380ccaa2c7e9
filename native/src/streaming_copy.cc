#include "streaming_copy.h"

#include <cstdint>
#include <cstring>

#if defined(__x86_64__) && !defined(RAIDEN_PORTABLE)
#include <immintrin.h>

namespace raiden {

bool streaming_copy_supported() { return __builtin_cpu_supports("avx2"); }

[[gnu::target("avx2")]] void streaming_copy(std::byte* destination, const std::byte* source,
                                            size_t nbytes) {
  // Only whole cache lines are streamed: a partial one costs a read of memory after all.
  constexpr size_t kLineBytes = 64;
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

void streaming_fence() { _mm_sfence(); }

}  // namespace raiden

#else

namespace raiden {

bool streaming_copy_supported() { return false; }

void streaming_copy(std::byte* destination, const std::byte* source, size_t nbytes) {
  std::memcpy(destination, source, nbytes);
}

void streaming_fence() {}

}  // namespace raiden

#endif
