#pragma once

#include <atomic>
#include <memory>

#include "listener.h"

namespace raiden {

inline constexpr char kBlockService[] = "block transfers";

// Lets clients push into, and pull from, the armed blocks of a cache. At first none is armed.
class BlockServer {
 public:
  BlockServer(std::shared_ptr<const BlockCache> cache, const std::vector<Listen>& listen,
              const TransportOptions& options);

  // Allows any number of transfers of these blocks (absent is all), in place of earlier ones.
  // Returns when the transfers that were allowed earlier have ended.
  void arm(const std::optional<BlockList>& blocks, bool push, bool pull);
  void close() { listener_.close(); }

  const std::vector<std::string>& endpoints() const { return listener_.endpoints(); }
  uint64_t bytes_received() const { return bytes_received_; }
  uint64_t bytes_sent() const { return bytes_sent_; }
  std::string last_error() const { return listener_.last_error(); }

 private:
  struct Arming {
    BlockSet blocks;
    bool push = false;
    bool pull = false;
  };
  class Admission;

  void serve(Connection& connection);
  void serve_push(Connection& connection, const wire::Header& header, const Arming& arming);
  void serve_pull(Connection& connection, const wire::Header& header, const Arming& arming);

  const std::shared_ptr<const BlockCache> cache_;
  const double timeout_s_;
  std::atomic<uint64_t> bytes_received_ = 0;
  std::atomic<uint64_t> bytes_sent_ = 0;

  std::mutex mutex_;  // Guards the next three.
  std::shared_ptr<const Arming> arming_ = std::make_shared<Arming>();
  size_t transfers_ = 0;          // Under way, and admitted by the current arming.
  size_t earlier_transfers_ = 0;  // Under way, and admitted by an earlier one.
  std::condition_variable transfer_ended_;

  Listener listener_;  // Last, so that its threads end before the rest is destroyed.
};

}  // namespace raiden
