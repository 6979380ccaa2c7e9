#include "manager.h"

namespace raiden {
namespace {

constexpr char kClosed[] = "the manager is closed";

// Each peer holds threads and staging slots, so only this many idle ones stay connected.
constexpr size_t kKeptPeers = 8;

SlotLayout lay_out_slots(const ManagerOptions& options, const Geometry& geometry) {
  require(options.num_slots >= 1 && options.num_slots <= kMaxSlots, "num_slots must be from 1 to ",
          kMaxSlots, ", not ", options.num_slots);
  require(options.slot_bytes >= 1, "slot_bytes must be at least 1");
  const uint64_t most = std::min(kMaxBlocks, geometry.num_layers * geometry.num_blocks);
  return {options.staged ? options.num_slots : 0,
          std::clamp<uint64_t>(options.slot_bytes / geometry.block_bytes, 1, most),
          geometry.block_bytes};
}

}  // namespace

void Future::wait(std::optional<double> timeout_s) {
  if (timeout_s && *timeout_s != 0) check_timeout(*timeout_s);
  const Deadline deadline(timeout_s.value_or(default_timeout_s_));
  std::unique_lock lock(mutex_);
  if (!wait_interruptibly(finished_, lock, [&] { return ready_; }, deadline.time())) {
    throw TransferError(text("timed out after ", deadline.timeout_s(), " s waiting for a copy"));
  }
  if (failure_) throw TransferError(*failure_);
}

bool Future::is_ready() {
  const std::lock_guard lock(mutex_);
  return ready_;
}

void Future::finish(std::optional<std::string> failure) {
  {
    const std::lock_guard lock(mutex_);
    ready_ = true;
    failure_ = std::move(failure);
  }
  finished_.notify_all();
}

BlockPairs expand_runs(BlockPairs starts, const std::optional<BlockList>& lengths) {
  if (!lengths) return starts;
  require(starts.source.size() == lengths->size() && starts.destination.size() == lengths->size(),
          "there are ", starts.source.size(), " source offsets, ", starts.destination.size(),
          " destination offsets and ", lengths->size(), " sizes");
  BlockPairs blocks;
  for (size_t run = 0; run < lengths->size(); ++run) {
    const BlockId length = (*lengths)[run];
    require(
        blocks.source.size() + length <= kMaxBlocks &&
            uint64_t{std::max(starts.source[run], starts.destination[run])} + length <= kMaxBlocks,
        "the runs go beyond the limit of ", kMaxBlocks, " blocks");
    for (BlockId i = 0; i < length; ++i) {
      blocks.source.push_back(starts.source[run] + i);
      blocks.destination.push_back(starts.destination[run] + i);
    }
  }
  return blocks;
}

KVCacheManager::KVCacheManager(std::shared_ptr<Device> device, ManagerOptions options)
    : options_(std::move(options)),
      geometry_(device->geometry()),
      layout_(lay_out_slots(options_, geometry_)),
      copy_path_(device->copy_path(CopyPath::kMemcpy)),
      resources_(std::make_unique<Resources>()) {
  options_.transport.check();
  require(options_.parallelism >= 1 && options_.parallelism <= kMaxStreams,
          "parallelism must be from 1 to ", kMaxStreams, ", not ", options_.parallelism);
  require(options_.staged || device->memory(), "only a cache in host memory needs no staging");
  resources_->device = std::move(device);
  if (options_.host_blocks > 0) {
    resources_->copier.emplace(options_.copy_threads);
    resources_->host =
        BlockCache::allocate({geometry_.num_layers, options_.host_blocks, geometry_.block_bytes});
    resources_->copy_dispatcher.emplace();
  }
  if (!options_.listen.empty()) {
    resources_->server.emplace(*resources_->device, ledger_, layout_, options_.listen,
                               options_.transport);
    endpoints_ = resources_->server->endpoints();
  }
}

KVCacheManager::Resources& KVCacheManager::resources() {
  if (!resources_) throw TransferError(kClosed);
  return *resources_;
}

std::shared_ptr<BlockCache> KVCacheManager::host() {
  require(options_.host_blocks > 0, "the manager has no host pool; give it host_blocks");
  const std::lock_guard lock(mutex_);
  return resources().host;
}

std::shared_ptr<Future> KVCacheManager::d2h(BlockPairs device_to_host) {
  device_to_host.check(geometry_.num_blocks, host()->geometry().num_blocks);
  return start_copy(/*to_host=*/true, std::move(device_to_host));
}

std::shared_ptr<Future> KVCacheManager::h2d(BlockPairs host_to_device) {
  host_to_device.check(host()->geometry().num_blocks, geometry_.num_blocks);
  return start_copy(/*to_host=*/false, std::move(host_to_device));
}

std::shared_ptr<Future> KVCacheManager::start_copy(bool to_host, BlockPairs blocks) {
  auto future = std::make_shared<Future>(options_.transport.timeout_s);
  const std::lock_guard lock(mutex_);
  Resources& used = resources();
  used.copy_dispatcher->post([this, &device = *used.device, &host = *used.host,
                              &copier = *used.copier, to_host, blocks = std::move(blocks), future] {
    try {
      if (closed_.cancelled()) throw TransferError(kClosed);
      const Stripe source = Stripe::whole(blocks.source, geometry_.num_layers);
      const Stripe destination = Stripe::whole(blocks.destination, geometry_.num_layers);
      if (to_host) {
        device.d2h(source, {host, destination}, copier);
      } else {
        device.h2d(destination, {host, source}, copier);
      }
      copy_path_ = device.copy_path(copier.path());
      future->finish(std::nullopt);
    } catch (const std::exception& error) {
      future->finish(error.what());
    }
  });
  return future;
}

bool KVCacheManager::register_read(const std::string& req_id, uint64_t uuid,
                                   const BlockList& blocks) {
  require(!endpoints_.empty(), "the manager does not listen; give it an address");
  if (blocks.empty()) return false;
  const std::lock_guard lock(mutex_);
  resources().server->arm(req_id, uuid, blocks);
  return true;
}

void KVCacheManager::start_read(const std::string& req_id, uint64_t uuid,
                                const std::vector<Link>& remote, BlockPairs remote_to_local) {
  remote_to_local.check(kMaxBlocks, geometry_.num_blocks);
  require(!remote_to_local.source.empty(), "a read needs at least one block");
  const std::lock_guard lock(mutex_);
  std::list<ReadClient>& clients = resources().clients;
  const auto known = std::find_if(clients.begin(), clients.end(), [&](const ReadClient& client) {
    return client.links() == remote;
  });
  if (known == clients.end()) {
    clients.emplace_front(*resources_->device, ledger_, layout_, remote, options_.parallelism,
                          options_.transport);
  } else {
    clients.splice(clients.begin(), clients, known);
  }
  clients.front().start(req_id, uuid, std::move(remote_to_local));
  while (clients.size() > kKeptPeers && clients.back().idle()) clients.pop_back();
}

std::vector<std::string> KVCacheManager::wait_any(double timeout_s) {
  if (timeout_s != 0) check_timeout(timeout_s);
  return ledger_.wait_any(Deadline(timeout_s).time());
}

void KVCacheManager::close() {
  std::unique_ptr<Resources> ending;  // Destroyed without the lock, since that waits for threads.
  const std::lock_guard lock(mutex_);
  closed_.cancel();
  ledger_.fail_all(kClosed);
  ending.swap(resources_);
}

}  // namespace raiden
