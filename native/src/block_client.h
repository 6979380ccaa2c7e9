#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "streams.h"

namespace raiden {

struct TransferReport {
  uint64_t payload_bytes = 0;  // As counted by the receiving side.
  int64_t elapsed_ns = 0;
  std::vector<uint64_t> link_bytes;
  size_t streams = 0;
  bool spliced = false;  // On every stream.

  const char* send_path() const { return spliced ? "splice" : "sendmsg"; }
};

// Persistent streams to one BlockServer, for one transfer at a time. A failure closes them.
class BlockClient {
 public:
  BlockClient(std::shared_ptr<const BlockCache> cache, const std::vector<Link>& links,
              uint64_t parallelism, const TransportOptions& options);

  // These move the blocks of every layer, and return when the last byte has arrived.
  TransferReport push(const BlockPairs& local_to_remote);
  TransferReport pull(const BlockPairs& remote_to_local);

  // Any thread may call it. A transfer under way then fails within a wait slice.
  void close();

  const Geometry& geometry() const { return cache_->geometry(); }
  const PeerInfo& server() const { return server_; }
  bool numa_bound() const { return numa_bound_; }

 private:
  struct Moved {
    uint64_t nbytes;
    bool spliced;
  };
  using Move = Moved (*)(Connection&, const BlockView& local, const Stripe& remote,
                         const Deadline&);

  static Moved push_share(Connection&, const BlockView&, const Stripe&, const Deadline&);
  static Moved pull_share(Connection&, const BlockView&, const Stripe&, const Deadline&);
  TransferReport transfer(Move move, const BlockList& local, const BlockList& remote,
                          Clock::time_point start);
  std::unique_ptr<Streams> borrow_streams();

  const std::shared_ptr<const BlockCache> cache_;
  const double timeout_s_;
  const size_t num_links_;
  PeerInfo server_;
  bool numa_bound_;
  Cancellation closed_;

  std::mutex mutex_;
  std::unique_ptr<Streams> streams_;  // A transfer takes them, and returns them if it succeeds.
};

}  // namespace raiden
