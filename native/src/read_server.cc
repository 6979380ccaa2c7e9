#include "read_server.h"

#include "bounds.h"

namespace raiden {

ReadServer::ReadServer(Device& device, Ledger& ledger, const SlotLayout& layout,
                       const std::vector<Listen>& listen, const TransportOptions& options)
    : device_(device),
      ledger_(ledger),
      layout_(layout),
      timeout_s_(options.timeout_s),
      listener_(listen, {kReadService, device.geometry(), options.token, layout.slot_blocks},
                options, std::bind_front(&ReadServer::serve, this)) {}

void ReadServer::arm(const std::string& req_id, uint64_t uuid, const BlockList& blocks) {
  BlockSet armed(blocks, device_.geometry().num_blocks);
  const Deadline deadline(timeout_s_);
  const std::lock_guard lock(mutex_);
  std::erase_if(registrations_, [&](const auto& item) {
    return item.second->deadline.expired() || !ledger_.failure(item.second->ticket).empty();
  });
  require(!registrations_.contains(uuid), "uuid ", uuid, " is already registered");
  registrations_[uuid] = std::make_shared<Registration>(
      Registration{ledger_.open(req_id, /*sending=*/true, deadline), std::move(armed), deadline});
}

// Admits one stream of a read. A refusal here leaves the registration as it was.
std::shared_ptr<ReadServer::Registration> ReadServer::claim(const wire::Read& request) {
  if (request.streams > kMaxStreams || request.stream >= request.streams) {
    throw wire::Violation(text("there is no stream ", request.stream, " of ", request.streams));
  }
  const std::lock_guard lock(mutex_);
  const auto place = registrations_.find(request.uuid);
  if (place == registrations_.end()) {
    throw wire::Violation(text("uuid ", request.uuid, " is not registered, or has been read"));
  }
  Registration& registration = *place->second;
  if (registration.arrived.empty()) {
    registration.reader = request.reader;
    registration.arrived.resize(request.streams);
    registration.start = Clock::now();
  }
  if (registration.reader != request.reader || registration.arrived.size() != request.streams ||
      registration.arrived[request.stream]) {
    throw wire::Violation(text("uuid ", request.uuid, " has been taken by another read"));
  }
  if (!ledger_.enter(registration.ticket)) {
    throw wire::Violation(registration.deadline.expired()
                              ? text("uuid ", request.uuid, " has expired")
                              : ledger_.failure(registration.ticket));
  }
  registration.arrived[request.stream] = true;
  return place->second;
}

void ReadServer::record_stream(uint64_t uuid, Registration& registration, uint64_t nbytes,
                               int64_t d2h_ns, const PeerInfo& peer) {
  const std::lock_guard lock(mutex_);
  ReadReport& report = registration.report;
  report.add_stream(nbytes, d2h_ns, 0, 0);
  if (report.streams < registration.arrived.size()) return;
  report.elapsed_ns = nanoseconds_since(registration.start);
  report.congestion_control = peer.congestion_control;
  ledger_.succeed(registration.ticket, report);
  const auto place = registrations_.find(uuid);
  if (place != registrations_.end() && place->second.get() == &registration) {
    registrations_.erase(place);
  }
}

void ReadServer::serve(Connection& connection, const PeerInfo& peer, int numa_node) {
  Staging staging(device_, layout_, numa_node);
  const uint64_t slot_blocks = std::min(layout_.slot_blocks, peer.slot_blocks);
  while (const std::optional<wire::Header> header = connection.await_request()) {
    const auto request = connection.receive<wire::Read>(*header, Deadline(timeout_s_));
    const std::shared_ptr<Registration> registration = claim(request);
    const Deadline& deadline = registration->deadline;
    try {
      const Stripe blocks = request.blocks.checked(device_.geometry(), registration->blocks);
      const uint64_t nbytes = blocks.count * layout_.block_bytes;
      const int64_t d2h_ns = staging.send(connection, blocks, slot_blocks, deadline).copy_busy_ns;
      connection.send(wire::Sent{false, static_cast<uint64_t>(d2h_ns)}, deadline);
      connection.await_receipt(nbytes, deadline);
      record_stream(request.uuid, *registration, nbytes, d2h_ns, peer);
    } catch (const std::exception& error) {
      ledger_.fail(registration->ticket, text(connection.socket().peer(), ": ", error.what()));
      connection.abandon(error);  // The kernel lets go of the blocks before the outcome is given.
      ledger_.leave(registration->ticket);
      throw;
    }
    ledger_.leave(registration->ticket);
  }
}

}  // namespace raiden
