#include "host.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "bounds.h"
#include "error.h"

namespace raiden {
namespace {

constexpr int kMaxNodes = 1024;
constexpr int kBindPolicy = 2;  // MPOL_BIND; naming it here spares users libnuma's headers.

// Reads a list such as "0-3,8-11".
cpu_set_t parse_cpu_list(const std::string& list) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (const char* at = list.c_str(); *at >= '0' && *at <= '9';) {
    char* end = nullptr;
    const unsigned long first = std::strtoul(at, &end, 10);
    const unsigned long last = *end == '-' ? std::strtoul(end + 1, &end, 10) : first;
    for (unsigned long cpu = first; cpu <= last && cpu < CPU_SETSIZE; ++cpu) CPU_SET(cpu, &cpus);
    at = *end == ',' ? end + 1 : end;
  }
  return cpus;
}

}  // namespace

std::string read_system_file(const std::string& path) {
  std::string content;
  if (std::FILE* file = std::fopen(path.c_str(), "re")) {
    char piece[4096];
    while (size_t got = std::fread(piece, 1, sizeof piece, file)) content.append(piece, got);
    std::fclose(file);
  }
  return content;
}

size_t usable_cores() {
  cpu_set_t cpus;
  const long count = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<size_t>(std::max(1L, count));
}

uint64_t last_level_cache_bytes() {
  uint64_t largest = 0;
  for (int index = 0; index < 8; ++index) {
    const std::string kibibytes =
        read_system_file(text("/sys/devices/system/cpu/cpu0/cache/index", index, "/size"));
    largest = std::max<uint64_t>(largest, std::strtoull(kibibytes.c_str(), nullptr, 10) * kKiB);
  }
  return largest ? largest : 32 * kMiB;
}

uint64_t available_memory_bytes() {
  const std::string info = read_system_file("/proc/meminfo");
  const std::string key = "MemAvailable:";
  const size_t at = info.find(key);
  if (at == std::string::npos) return kMaxBytes;
  return std::strtoull(info.c_str() + at + key.size(), nullptr, 10) * kKiB;
}

bool huge_pages_enabled() {
  const std::string modes = read_system_file("/sys/kernel/mm/transparent_hugepage/enabled");
  return !modes.empty() && modes.find("[never]") == std::string::npos;
}

void check_numa_node(int node) {
  require(node >= kAnyNode && node < kMaxNodes, "a NUMA node must be from 0 to ", kMaxNodes - 1,
          ", or -1 for any, not ", node);
}

bool bind_this_thread(int node) {
  if (node == kAnyNode) return false;
  cpu_set_t cpus =
      parse_cpu_list(read_system_file(text("/sys/devices/system/node/node", node, "/cpulist")));
  // Stay within what the process was given, by taskset for one.
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0) return false;
  CPU_AND(&cpus, &cpus, &allowed);
  return CPU_COUNT(&cpus) > 0 && sched_setaffinity(0, sizeof cpus, &cpus) == 0;
}

bool bind_memory(std::byte* start, size_t nbytes, int node) {
  if (node == kAnyNode) return false;
  constexpr size_t kBits = sizeof(unsigned long) * CHAR_BIT;
  unsigned long nodes[kMaxNodes / kBits] = {};
  nodes[static_cast<size_t>(node) / kBits] = 1UL << (static_cast<size_t>(node) % kBits);
  return syscall(SYS_mbind, start, nbytes, kBindPolicy, nodes, kMaxNodes + 1UL, 0U) == 0;
}

}  // namespace raiden
