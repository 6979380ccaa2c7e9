// The innermost copy loops. This is the engine's only processor-specific code.
#pragma once

#include <cstddef>
#include <span>

namespace raiden {

struct Segment {
  std::byte* destination;
  const std::byte* source;
  size_t nbytes;
};

void plain_copy(std::span<const Segment> segments);

// Uses non-temporal stores, which skip reading the destination into the CPU's cache.
// Call it only where it is supported.
void streaming_copy(std::span<const Segment> segments);
bool streaming_copy_supported();

}  // namespace raiden
