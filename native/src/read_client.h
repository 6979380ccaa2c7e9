#pragma once

#include <atomic>

#include "ledger.h"
#include "staging.h"
#include "streams.h"

namespace raiden {

// The receiving side of reads from one peer. Reads run in the order in which they were started,
// on streams that stay open. The device and the ledger must outlive it.
class ReadClient {
 public:
  ReadClient(Device& device, Ledger& ledger, const SlotLayout& layout, std::vector<Link> links,
             uint64_t parallelism, TransportOptions options);
  ~ReadClient() { closing_.cancel(); }

  void start(const std::string& req_id, uint64_t uuid, BlockPairs remote_to_local);
  const std::vector<Link>& links() const { return links_; }
  bool idle() const { return unfinished_ == 0; }

 private:
  ReadReport read(uint64_t uuid, const BlockPairs& remote_to_local, Clock::time_point start,
                  const Deadline& deadline);
  void connect(const Deadline& deadline);
  void disconnect();

  Device& device_;
  Ledger& ledger_;
  const SlotLayout layout_;
  const std::vector<Link> links_;
  const uint64_t parallelism_;
  const TransportOptions options_;
  Cancellation closing_;
  std::atomic<size_t> unfinished_ = 0;

  // Only the dispatcher touches these two.
  std::unique_ptr<Streams> streams_;
  std::vector<std::unique_ptr<Staging>> staging_;
  Worker dispatcher_;  // Last, so that its thread ends before the rest is destroyed.
};

}  // namespace raiden
