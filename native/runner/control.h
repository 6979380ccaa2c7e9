#pragma once

#include <optional>
#include <string>
#include <vector>

#include "flags.h"
#include "handshake.h"
#include "machine.h"
#include "nics.h"

namespace raiden::runner {

// The connection over which the two runners agree on links and rounds. It needs the token too.
// Its errors name the peer.
class Control {
 public:
  // The sender calls, and the receiver listens; each waits for the other until the time-out.
  Control(const Flags& flags, const Geometry& geometry, const TransportOptions& options);

  void say(const std::string& note);
  std::string hear();
  // Says `note`, and returns what the peer said at the same point.
  std::string swap(const std::string& note);
  NicOffer swap(const NicOffer& offer);
  // The last exchange. A runner of release 0.1.0 hangs up instead, and then there is no answer.
  std::optional<Machine> swap(const Machine& machine);

  // Tells the peer why this side gives up.
  void abandon(const std::exception& cause) { connection_.abandon(cause); }
  std::string local_address();

 private:
  Connection connection_;
  double timeout_s_;
  std::string peer_;
};

}  // namespace raiden::runner
