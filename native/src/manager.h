#pragma once

#include <list>
#include <memory>

#include "bounds.h"
#include "read_client.h"
#include "read_server.h"

namespace raiden {

// A slot this small is still in the CPU's cache when the next hop reads it.
inline constexpr uint64_t kDefaultSlotBytes = 1 * kMiB;

struct ManagerOptions {
  uint64_t host_blocks = 0;         // For d2h and h2d.
  std::vector<Listen> listen = {};  // For register_read.
  uint64_t parallelism = 1;         // The streams that a reader opens on each link.
  uint64_t num_slots = 2;           // For each stream, on both sides.
  uint64_t slot_bytes = kDefaultSlotBytes;
  bool staged = true;  // False: reads go between the socket and a cache in host memory.
  uint64_t copy_threads = 0;
  TransportOptions transport = {};
};

// A copy under way.
class Future {
 public:
  explicit Future(double default_timeout_s) : default_timeout_s_(default_timeout_s) {}
  void wait(std::optional<double> timeout_s = std::nullopt);
  bool is_ready();
  void finish(std::optional<std::string> failure);

 private:
  const double default_timeout_s_;
  std::mutex mutex_;
  std::condition_variable finished_;
  bool ready_ = false;
  std::optional<std::string> failure_;
};

// Turns runs, given by their starts and lengths (absent: one block each), into single blocks.
BlockPairs expand_runs(BlockPairs starts, const std::optional<BlockList>& lengths);

// Moves a cache's blocks to and from host memory, and reads them from another host.
// Any thread may call any method.
class KVCacheManager {
 public:
  KVCacheManager(std::shared_ptr<Device> device, ManagerOptions options);
  ~KVCacheManager() { close(); }

  // Copies run one after another, each on all copy threads.
  std::shared_ptr<Future> d2h(BlockPairs device_to_host);
  std::shared_ptr<Future> h2d(BlockPairs host_to_device);

  // False: the list is empty, and nothing was registered.
  bool register_read(const std::string& req_id, uint64_t uuid, const BlockList& blocks);
  void start_read(const std::string& req_id, uint64_t uuid, const std::vector<Link>& remote,
                  BlockPairs remote_to_local);
  ReadReport wait(const std::string& req_id) { return ledger_.wait(req_id); }
  // The requests for which `wait` would return at once; none if the time is up first.
  std::vector<std::string> wait_any(double timeout_s);
  FinishedRequests poll_stats() { return ledger_.take_finished(); }

  // Fails what is unfinished, waits for device copies under way, and lets go of the device.
  void close();

  const std::vector<std::string>& endpoints() const { return endpoints_; }
  std::shared_ptr<BlockCache> host();
  const char* copy_path() const { return copy_path_; }
  uint64_t staging_bytes_per_stream() const { return layout_.nbytes(); }

 private:
  // What close() lets go of. Threads come last, so that they end before what they use.
  struct Resources {
    std::shared_ptr<Device> device;
    std::shared_ptr<BlockCache> host;
    std::optional<Copier> copier;
    std::optional<Worker> copy_dispatcher;
    std::optional<ReadServer> server;
    std::list<ReadClient> clients;  // The most recently used first.
  };

  Resources& resources();  // Needs the lock.
  std::shared_ptr<Future> start_copy(bool to_host, BlockPairs blocks);

  const ManagerOptions options_;
  const Geometry geometry_;
  const SlotLayout layout_;
  std::vector<std::string> endpoints_;
  std::atomic<const char*> copy_path_;
  Cancellation closed_;
  Ledger ledger_;

  std::mutex mutex_;
  std::unique_ptr<Resources> resources_;
};

}  // namespace raiden
