#include "read_client.h"

#include "bounds.h"
#include "read_server.h"

namespace raiden {
namespace {

// The largest read of each lane but the last.
constexpr uint64_t kLaneLimitsBytes[] = {2 * kMiB, 16 * kMiB, 128 * kMiB, 1024 * kMiB};

size_t lane_of(uint64_t num_blocks, uint64_t block_bytes) {
  return static_cast<size_t>(std::ranges::count_if(
      kLaneLimitsBytes, [&](uint64_t limit) { return num_blocks > limit / block_bytes; }));
}

}  // namespace

ReadClient::ReadClient(Device& device, Ledger& ledger, const SlotLayout& layout,
                       std::vector<Link> links, uint64_t parallelism, TransportOptions options)
    : device_(device),
      ledger_(ledger),
      layout_(layout),
      links_(std::move(links)),
      parallelism_(parallelism),
      options_(std::move(options)) {
  Streams::check(links_, parallelism_);
}

void ReadClient::start(const std::string& req_id, uint64_t uuid, BlockPairs remote_to_local) {
  const Clock::time_point start = Clock::now();
  const Deadline deadline(options_.timeout_s);
  const uint64_t num_blocks = remote_to_local.source.size() * device_.geometry().num_layers;
  Lane& lane = lanes_[lane_of(num_blocks, layout_.block_bytes)];
  const Ledger::Ticket ticket = ledger_.open(req_id, /*sending=*/false, deadline);
  ++unfinished_;
  lane.dispatcher.post([=, this, &lane, blocks = std::move(remote_to_local)] {
    if (ledger_.enter(ticket)) {
      try {
        ledger_.succeed(ticket, read(lane, uuid, blocks, start, deadline.with(closing_)));
      } catch (const std::exception& error) {
        ledger_.fail(ticket, error.what());
        lane.disconnect();
      }
      ledger_.leave(ticket);
    }
    --unfinished_;
  });
}

void ReadClient::connect(Lane& lane, const Deadline& deadline) {
  lane.disconnect();
  const Identity identity{kReadService, device_.geometry(), options_.token, layout_.slot_blocks};
  lane.streams = std::make_unique<Streams>(links_, parallelism_, identity, options_, deadline);
  for (size_t stream = 0; stream < lane.streams->size(); ++stream) {
    lane.staging.push_back(
        std::make_unique<Staging>(device_, layout_, links_[stream / parallelism_].numa_node));
  }
}

void ReadClient::Lane::disconnect() {
  streams.reset();
  staging.clear();
}

ReadReport ReadClient::read(Lane& lane, uint64_t uuid, const BlockPairs& remote_to_local,
                            Clock::time_point start, const Deadline& deadline) {
  if (!lane.streams || !lane.streams->open()) connect(lane, deadline);
  Streams& streams = *lane.streams;
  const uint64_t num_layers = device_.geometry().num_layers;
  const Stripe remote = Stripe::whole(remote_to_local.source, num_layers);
  const Stripe local = Stripe::whole(remote_to_local.destination, num_layers);
  const uint64_t slot_blocks = std::min(layout_.slot_blocks, streams.server().slot_blocks);
  const uint64_t reader = random_word();

  std::mutex mutex;
  ReadReport report;
  report.congestion_control = streams.server().congestion_control;
  const auto read_share = [&](Connection& connection, const Share& share, const Deadline& until) {
    const Stripe blocks = local.share(share.index, share.count);
    const uint64_t nbytes = blocks.count * layout_.block_bytes;
    connection.send(wire::Read{uuid, reader, share.index, share.count,
                               wire::Blocks::of(remote.share(share.index, share.count))},
                    until);
    const HopTimes times =
        lane.staging[share.stream]->receive(connection, blocks, slot_blocks, until);
    const int64_t elapsed_ns = nanoseconds_since(start);
    const auto d2h_ns = static_cast<int64_t>(connection.receive<wire::Sent>(until).d2h_busy_ns);
    connection.send(wire::Received{nbytes}, until);

    const std::lock_guard lock(mutex);
    report.add_stream(nbytes, d2h_ns, times.wire_busy_ns, times.copy_busy_ns);
    report.elapsed_ns = std::max(report.elapsed_ns, elapsed_ns);
  };
  streams.run(streams.plan(local.count, layout_.block_bytes), deadline, closing_, read_share);
  return report;
}

}  // namespace raiden
