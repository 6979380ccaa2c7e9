#pragma once

#include <map>

#include "ledger.h"
#include "listener.h"
#include "staging.h"

namespace raiden {

inline constexpr char kReadService[] = "KV-cache reads";

// The sending side of reads. The device and the ledger must outlive it.
class ReadServer {
 public:
  ReadServer(Device& device, Ledger& ledger, const SlotLayout& layout,
             const std::vector<Listen>& listen, const TransportOptions& options);

  // Allows one read of these blocks, which must end within the time-out.
  void arm(const std::string& req_id, uint64_t uuid, const BlockList& blocks);
  const std::vector<std::string>& endpoints() const { return listener_.endpoints(); }

 private:
  struct Registration {
    Ledger::Ticket ticket;
    BlockSet blocks;
    Deadline deadline;
    // The rest is set by the first stream to arrive.
    uint64_t reader = 0;
    std::vector<bool> arrived = {};
    Clock::time_point start = {};
    ReadReport report = {};
  };

  void serve(Connection& connection, const PeerInfo& peer, int numa_node);
  std::shared_ptr<Registration> claim(const wire::Read& request);
  void record_stream(uint64_t uuid, Registration& registration, uint64_t nbytes, int64_t d2h_ns,
                     const PeerInfo& peer);

  Device& device_;
  Ledger& ledger_;
  const SlotLayout layout_;
  const double timeout_s_;

  std::mutex mutex_;  // Guards the registrations and their content.
  std::map<uint64_t, std::shared_ptr<Registration>> registrations_;

  Listener listener_;  // Last, so that its threads end before the rest is destroyed.
};

}  // namespace raiden
