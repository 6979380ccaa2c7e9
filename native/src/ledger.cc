#include "ledger.h"

#include "error.h"

namespace raiden {

struct Ledger::Entry {
  // After the deadline, working threads get this long to report a more exact cause.
  static constexpr std::chrono::seconds kGrace{2};

  bool sending;
  Deadline deadline;
  size_t working = 0;
  std::optional<ReadReport> report = {};
  std::optional<std::string> failure = {};

  bool decided() const { return report || failure; }

  // Whether the outcome may be given out. This is where a request expires.
  bool settle() {
    if (working > 0 && Clock::now() < deadline.time() + kGrace) return false;
    if (!decided() && deadline.expired()) {
      failure = text("timed out after ", deadline.timeout_s(), " s: ",
                     working > 0 ? "a device copy has not returned"
                     : sending   ? "no peer read the blocks"
                                 : "earlier reads from that peer are still under way");
    }
    return decided();
  }
};

void ReadReport::add_stream(uint64_t nbytes, int64_t d2h_ns, int64_t wire_ns, int64_t h2d_ns) {
  payload_bytes += nbytes;
  d2h_busy_ns = std::max(d2h_busy_ns, d2h_ns);
  wire_busy_ns = std::max(wire_busy_ns, wire_ns);
  h2d_busy_ns = std::max(h2d_busy_ns, h2d_ns);
  ++streams;
}

Ledger::Ticket Ledger::open(const std::string& req_id, bool sending, const Deadline& deadline) {
  const std::lock_guard lock(mutex_);
  const auto [place, added] =
      entries_.try_emplace(req_id, std::make_shared<Entry>(Entry{sending, deadline}));
  require(added, "request '", req_id, "' exists, and its outcome has not been taken");
  return place->second;
}

bool Ledger::enter(const Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  if (ticket->decided() || ticket->deadline.expired()) return false;
  ++ticket->working;
  return true;
}

void Ledger::leave(const Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  if (--ticket->working == 0) changed_.notify_all();
}

void Ledger::succeed(const Ticket& ticket, const ReadReport& report) {
  const std::lock_guard lock(mutex_);
  if (!ticket->decided()) ticket->report = report;
  if (ticket->working == 0) changed_.notify_all();
}

void Ledger::fail(const Ticket& ticket, const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (!ticket->decided()) ticket->failure = cause;
  if (ticket->working == 0) changed_.notify_all();
}

void Ledger::fail_all(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  for (const auto& [req_id, entry] : entries_) {
    if (!entry->decided()) entry->failure = cause;
  }
  changed_.notify_all();
}

std::string Ledger::failure(const Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  return ticket->failure.value_or("");
}

ReadReport Ledger::wait(const std::string& req_id) {
  std::unique_lock lock(mutex_);
  auto place = entries_.end();
  wait_interruptibly(changed_, lock, [&] {
    place = entries_.find(req_id);
    return place == entries_.end() || place->second->settle();
  });
  require(place != entries_.end(), "request '", req_id,
          "' is unknown, or its outcome has been taken");
  const Ticket entry = place->second;
  entries_.erase(place);
  if (entry->failure) throw TransferError(text("read '", req_id, "' failed: ", *entry->failure));
  return *entry->report;
}

std::vector<std::string> Ledger::wait_any(Clock::time_point limit) {
  std::unique_lock lock(mutex_);
  std::vector<std::string> ready;
  const auto any_ready = [&] {
    for (const auto& [req_id, entry] : entries_) {
      if (entry->settle()) ready.push_back(req_id);
    }
    return !ready.empty();
  };
  wait_interruptibly(changed_, lock, any_ready, limit);
  return ready;
}

FinishedRequests Ledger::take_finished() {
  const std::lock_guard lock(mutex_);
  FinishedRequests finished;
  std::erase_if(entries_, [&](const auto& item) {
    const auto& [req_id, entry] = item;
    if (!entry->settle()) return false;
    auto& succeeded = entry->sending ? finished.sent : finished.received;
    (entry->failure ? finished.failed : succeeded).push_back(req_id);
    return true;
  });
  return finished;
}

}  // namespace raiden
