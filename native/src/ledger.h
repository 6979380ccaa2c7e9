#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "deadline.h"

namespace raiden {

// A finished read, on either side. A hop's busy time is that of its busiest stream.
struct ReadReport {
  uint64_t payload_bytes = 0;
  int64_t elapsed_ns = 0;
  int64_t d2h_busy_ns = 0;
  int64_t wire_busy_ns = 0;
  int64_t h2d_busy_ns = 0;
  size_t streams = 0;
  std::string congestion_control;

  void add_stream(uint64_t nbytes, int64_t d2h_ns, int64_t wire_ns, int64_t h2d_ns);
};

struct FinishedRequests {
  std::vector<std::string> sent;
  std::vector<std::string> received;
  std::vector<std::string> failed;
};

// A manager's reads, from their start until someone takes their outcome.
//
// An outcome is held back while threads still work on the request's blocks, so that whoever
// takes it may reuse them. Only a device copy that outlasts the deadline is not waited for.
class Ledger {
 public:
  struct Entry;
  using Ticket = std::shared_ptr<Entry>;

  Ticket open(const std::string& req_id, bool sending, const Deadline& deadline);
  // Counts a thread as working on the request, unless that has already ended.
  bool enter(const Ticket& ticket);
  void leave(const Ticket& ticket);
  // The first outcome stands.
  void succeed(const Ticket& ticket, const ReadReport& report);
  void fail(const Ticket& ticket, const std::string& cause);
  void fail_all(const std::string& cause);
  std::string failure(const Ticket& ticket);

  ReadReport wait(const std::string& req_id);
  // The requests whose outcome is ready, as soon as there is one or `limit` comes. Takes none.
  std::vector<std::string> wait_any(Clock::time_point limit);
  FinishedRequests take_finished();

 private:
  std::mutex mutex_;  // Guards the entries' content too.
  std::condition_variable changed_;
  std::map<std::string, Ticket> entries_;
};

}  // namespace raiden
