#include "block_client.h"

#include "block_server.h"

namespace raiden {

BlockClient::BlockClient(std::shared_ptr<const BlockCache> cache, const std::vector<Link>& links,
                         uint64_t parallelism, const TransportOptions& options)
    : cache_(std::move(cache)), timeout_s_(options.timeout_s), num_links_(links.size()) {
  options.check();
  streams_ = std::make_unique<Streams>(links, parallelism,
                                       Identity{kBlockService, geometry(), options.token}, options,
                                       Deadline(timeout_s_));
  server_ = streams_->server();
  numa_bound_ = streams_->numa_bound();
}

TransferReport BlockClient::push(const BlockPairs& local_to_remote) {
  const Clock::time_point start = Clock::now();
  local_to_remote.check(geometry().num_blocks, server_.geometry.num_blocks);
  return transfer(push_share, local_to_remote.source, local_to_remote.destination, start);
}

TransferReport BlockClient::pull(const BlockPairs& remote_to_local) {
  const Clock::time_point start = Clock::now();
  remote_to_local.check(server_.geometry.num_blocks, geometry().num_blocks);
  return transfer(pull_share, remote_to_local.destination, remote_to_local.source, start);
}

void BlockClient::close() {
  const std::lock_guard lock(mutex_);
  closed_.cancel();
  streams_.reset();
}

BlockClient::Moved BlockClient::push_share(Connection& connection, const BlockView& local,
                                           const Stripe& remote, const Deadline& deadline) {
  const bool spliced = connection.send(wire::Push{wire::Blocks::of(remote)}, local, deadline,
                                       connection.should_splice(local));
  return {connection.await_receipt(local.nbytes(), deadline), spliced};
}

BlockClient::Moved BlockClient::pull_share(Connection& connection, const BlockView& local,
                                           const Stripe& remote, const Deadline& deadline) {
  connection.send(wire::Pull{wire::Blocks::of(remote)}, deadline);
  const wire::Header header = connection.receive_header(deadline);
  const auto data = connection.receive<wire::Data>(header, deadline);
  connection.receive_payload(header, local, deadline);
  if (!data.zero_copy) return {local.nbytes(), false};
  const auto sent = connection.receive<wire::Sent>(deadline);
  connection.send(wire::Received{local.nbytes()}, deadline);
  return {local.nbytes(), sent.spliced != 0};
}

std::unique_ptr<Streams> BlockClient::borrow_streams() {
  const std::lock_guard lock(mutex_);
  if (streams_) return std::move(streams_);
  throw TransferError(closed_.cancelled() ? "the client is closed, or has failed; make a new one"
                                          : "the client is busy with another transfer");
}

TransferReport BlockClient::transfer(Move move, const BlockList& local, const BlockList& remote,
                                     Clock::time_point start) {
  const Stripe local_blocks = Stripe::whole(local, geometry().num_layers);
  const Stripe remote_blocks = Stripe::whole(remote, geometry().num_layers);
  std::unique_ptr<Streams> streams = borrow_streams();
  std::vector<Share> shares;
  std::vector<Moved> moved;
  try {
    shares = streams->plan(local_blocks.count, geometry().block_bytes);
    moved.resize(shares.size());
    streams->run(shares, Deadline(timeout_s_), closed_,
                 [&](Connection& connection, const Share& share, const Deadline& deadline) {
                   moved[share.index] =
                       move(connection, {*cache_, local_blocks.share(share.index, share.count)},
                            remote_blocks.share(share.index, share.count), deadline);
                 });
  } catch (const std::exception&) {
    closed_.cancel();
    throw;
  }

  TransferReport report{0, nanoseconds_since(start), std::vector<uint64_t>(num_links_),
                        shares.size(), !shares.empty()};
  for (const Share& share : shares) {
    report.payload_bytes += moved[share.index].nbytes;
    report.link_bytes[share.link] += moved[share.index].nbytes;
    report.spliced &= moved[share.index].spliced;
  }
  const std::lock_guard lock(mutex_);
  if (!closed_.cancelled()) streams_ = std::move(streams);
  return report;
}

}  // namespace raiden
