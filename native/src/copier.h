#pragma once

#include <atomic>

#include "block_cache.h"
#include "worker.h"

namespace raiden {

enum class CopyPath { kMemcpy, kAvx2Stream };

const char* name_of(CopyPath path);

// Gathers and scatters blocks on persistent threads.
class Copier {
 public:
  explicit Copier(size_t threads = 0, bool streaming_stores = true);

  // Copies the listed blocks of every layer.
  void copy(const BlockCache& source, const BlockCache& destination, const BlockPairs& blocks);
  // The views must be of equal size and must not overlap.
  void copy(const BlockView& source, const BlockView& destination);

  size_t threads() const { return pool_.threads(); }
  CopyPath path() const { return path_; }  // Of the latest copy.

 private:
  ThreadPool pool_;
  uint64_t stream_above_bytes_;
  std::atomic<CopyPath> path_ = CopyPath::kMemcpy;
};

}  // namespace raiden
