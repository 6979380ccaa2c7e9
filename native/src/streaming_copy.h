// Copies with non-temporal stores, which skip reading the destination into the CPU's cache.
// This is the engine's only processor-specific code.
#pragma once

#include <cstddef>

namespace raiden {

bool streaming_copy_supported();

// Like memcpy. Only where supported, and other threads see the bytes only after the fence.
void streaming_copy(std::byte* destination, const std::byte* source, size_t nbytes);
void streaming_fence();

}  // namespace raiden
