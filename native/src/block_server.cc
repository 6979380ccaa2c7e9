#include "block_server.h"

#include <utility>

namespace raiden {

// Counts a transfer as under way while it lives.
class BlockServer::Admission {
 public:
  explicit Admission(BlockServer& server) : server_(server) {
    const std::lock_guard lock(server_.mutex_);
    arming_ = server_.arming_;
    ++server_.transfers_;
  }

  ~Admission() {
    const std::lock_guard lock(server_.mutex_);
    --(arming_ == server_.arming_ ? server_.transfers_ : server_.earlier_transfers_);
    server_.transfer_ended_.notify_all();
  }

  const Arming& arming() const { return *arming_; }

 private:
  BlockServer& server_;
  std::shared_ptr<const Arming> arming_;
};

BlockServer::BlockServer(std::shared_ptr<const BlockCache> cache, const std::vector<Listen>& listen,
                         const TransportOptions& options)
    : cache_(std::move(cache)),
      timeout_s_(options.timeout_s),
      listener_(listen, {kBlockService, cache_->geometry(), options.token}, options,
                [this](Connection& connection, const PeerInfo&, int) { serve(connection); }) {
  require(!listen.empty(), "a server needs an address to listen on");
}

void BlockServer::arm(const std::optional<BlockList>& blocks, bool push, bool pull) {
  const uint64_t num_blocks = cache_->geometry().num_blocks;
  auto arming = std::make_shared<Arming>(
      Arming{{blocks ? *blocks : first_blocks(num_blocks), num_blocks}, push, pull});
  std::unique_lock lock(mutex_);
  arming_ = std::move(arming);
  earlier_transfers_ += std::exchange(transfers_, 0);
  // Each of them ends by its own deadline.
  wait_interruptibly(transfer_ended_, lock, [&] { return earlier_transfers_ == 0; });
}

void BlockServer::serve(Connection& connection) {
  while (const std::optional<wire::Header> header = connection.await_request()) {
    const Admission admission(*this);
    if (header->type == wire::Type::kPush) {
      serve_push(connection, *header, admission.arming());
    } else {
      serve_pull(connection, *header, admission.arming());
    }
  }
}

void BlockServer::serve_push(Connection& connection, const wire::Header& header,
                             const Arming& arming) {
  const Deadline deadline(timeout_s_);
  const auto request = connection.receive<wire::Push>(header, deadline);
  if (!arming.push) throw wire::Violation("the server is not armed for a push");
  const BlockView blocks{*cache_, request.checked(cache_->geometry(), arming.blocks)};
  connection.receive_payload(header, blocks, deadline);
  bytes_received_ += blocks.nbytes();
  connection.send(wire::Received{blocks.nbytes()}, deadline);
}

void BlockServer::serve_pull(Connection& connection, const wire::Header& header,
                             const Arming& arming) {
  const Deadline deadline(timeout_s_);
  const auto request = connection.receive<wire::Pull>(header, deadline);
  if (!arming.pull) throw wire::Violation("the server is not armed for a pull");
  const BlockView blocks{*cache_, request.checked(cache_->geometry(), arming.blocks)};
  const bool zero_copy = connection.should_splice(blocks);
  try {
    const bool spliced = connection.send(wire::Data{zero_copy}, blocks, deadline, zero_copy);
    bytes_sent_ += blocks.nbytes();
    if (!zero_copy) return;
    connection.send(wire::Sent{spliced, 0}, deadline);
    connection.await_receipt(blocks.nbytes(), deadline);
  } catch (const TransferError& error) {
    connection.abandon(error);  // The kernel lets go of the blocks before arm() may return.
    throw;
  }
}

}  // namespace raiden
