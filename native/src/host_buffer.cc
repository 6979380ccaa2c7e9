#include "host_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "bounds.h"
#include "deadline.h"
#include "error.h"
#include "host.h"

namespace raiden {
namespace {

constexpr size_t kHugePageBytes = 2 * kMiB;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

bool spread_over_nodes(std::byte* start, size_t nbytes, size_t page_bytes,
                       const std::vector<int>& nodes) {
  const size_t pages = nbytes / page_bytes;
  bool named = false;
  bool allowed = true;
  for (size_t part = 0; part < nodes.size(); ++part) {
    const size_t begin = pages * part / nodes.size() * page_bytes;
    const size_t end = pages * (part + 1) / nodes.size() * page_bytes;
    if (nodes[part] == kAnyNode || begin == end) continue;
    named = true;
    allowed &= bind_memory(start + begin, end - begin, nodes[part]);
  }
  return named && allowed;
}

}  // namespace

HostBuffer::HostBuffer(uint64_t nbytes, const std::vector<int>& numa_nodes) : nbytes_(nbytes) {
  require(nbytes > 0, "a buffer needs at least one byte");
  for (int node : numa_nodes) check_numa_node(node);
  // mmap promises more than there is, and touching it would then get the process killed.
  if (const uint64_t available = available_memory_bytes(); nbytes > available) {
    throw OutOfMemory(text("cannot allocate ", nbytes, " bytes: ", available, " are available"));
  }

  const auto small_page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const bool large = nbytes >= kHugePageBytes;
  const size_t page_bytes = large ? kHugePageBytes : small_page_bytes;
  const size_t used_bytes = round_up(nbytes, page_bytes);
  const size_t mapped_bytes = used_bytes + page_bytes;  // Room to align the start.
  void* mapped =
      mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    throw OutOfMemory(text("cannot allocate ", nbytes, " bytes: ", errno_text(errno)));
  }
  mapping_.reset(mapped, [mapped_bytes](void* start) { munmap(start, mapped_bytes); });
  data_ = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<uintptr_t>(mapped), page_bytes));

  huge_pages_ = large && madvise(data_, used_bytes, MADV_HUGEPAGE) == 0 && huge_pages_enabled();
  numa_bound_ = spread_over_nodes(data_, used_bytes, page_bytes, numa_nodes);

  // Fault every page in now, so that no timed copy pays for it.
  for (size_t offset = 0; offset < nbytes; offset += small_page_bytes) {
    *static_cast<volatile std::byte*>(data_ + offset) = std::byte{0};
    if (offset % kHugePageBytes == 0) check_interrupt();
  }
}

}  // namespace raiden
