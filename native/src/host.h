// What the engine asks of the machine: cores, caches, memory and NUMA nodes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace raiden {

inline constexpr int kAnyNode = -1;

// The content of a file in /proc or /sys; empty if it cannot be read.
std::string read_system_file(const std::string& path);

size_t usable_cores();
uint64_t last_level_cache_bytes();
uint64_t available_memory_bytes();
bool huge_pages_enabled();

void check_numa_node(int node);

// These return false, and change nothing, where the node is absent or the kernel refuses.
bool bind_this_thread(int node);
bool bind_memory(std::byte* start, size_t nbytes, int node);

}  // namespace raiden
