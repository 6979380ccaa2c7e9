// The stated limits. They hold for arguments and for everything that comes from the wire.
#pragma once

#include <cstdint>

namespace raiden {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;

inline constexpr uint64_t kMaxLayers = 1 << 16;
inline constexpr uint64_t kMaxBlocks = 1 << 24;           // In a layer, and in a block list.
inline constexpr uint64_t kMaxBytes = uint64_t{1} << 48;  // In a cache, and in a transfer.
inline constexpr uint64_t kMaxStreams = 256;              // Of one client, over all its links.
inline constexpr uint64_t kMaxThreads = 256;
inline constexpr uint64_t kMaxSlots = 1024;
inline constexpr double kMaxTimeoutSeconds = 1e7;

}  // namespace raiden
