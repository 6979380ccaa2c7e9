#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace raiden {

// Zeroed, resident, page-aligned memory, on huge pages where the kernel gives them.
class HostBuffer {
 public:
  // The memory lies in equal consecutive parts on `numa_nodes`.
  explicit HostBuffer(uint64_t nbytes, const std::vector<int>& numa_nodes = {});

  std::byte* data() const { return data_; }
  size_t nbytes() const { return nbytes_; }
  bool huge_pages() const { return huge_pages_; }
  bool numa_bound() const { return numa_bound_; }

 private:
  std::shared_ptr<void> mapping_;
  std::byte* data_;
  size_t nbytes_;
  bool huge_pages_;
  bool numa_bound_;
};

}  // namespace raiden
