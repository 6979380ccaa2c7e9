#pragma once

#include <atomic>
#include <map>

#include "ledger.h"
#include "staging.h"
#include "streams.h"

namespace raiden {

// The receiving side of reads from one peer. The device and the ledger must outlive it.
//
// Reads of about one size share a lane, whose streams stay open, and run there in the order in
// which they were started. Lanes run at once, so a small read never waits behind a large one.
class ReadClient {
 public:
  ReadClient(Device& device, Ledger& ledger, const SlotLayout& layout, std::vector<Link> links,
             uint64_t parallelism, TransportOptions options);
  ~ReadClient() { closing_.cancel(); }

  // One thread calls it at a time.
  void start(const std::string& req_id, uint64_t uuid, BlockPairs remote_to_local);
  const std::vector<Link>& links() const { return links_; }
  bool idle() const { return unfinished_ == 0; }

 private:
  struct Lane {
    void disconnect();

    // Only the dispatcher touches these two.
    std::unique_ptr<Streams> streams;
    std::vector<std::unique_ptr<Staging>> staging;
    Worker dispatcher;  // Last, so that its thread ends before the rest is destroyed.
  };

  ReadReport read(Lane& lane, uint64_t uuid, const BlockPairs& remote_to_local,
                  Clock::time_point start, const Deadline& deadline);
  void connect(Lane& lane, const Deadline& deadline);

  Device& device_;
  Ledger& ledger_;
  const SlotLayout layout_;
  const std::vector<Link> links_;
  const uint64_t parallelism_;
  const TransportOptions options_;
  Cancellation closing_;
  std::atomic<size_t> unfinished_ = 0;
  std::map<size_t, Lane> lanes_;  // Each is made when it is first needed. Last, for its threads.
};

}  // namespace raiden
