// The settings of connections.
#pragma once

#include <string>

#include "host.h"

namespace raiden {

struct TransportOptions {
  std::string token;               // Both sides prove that they know it; it is never sent.
  double timeout_s = 120;          // For connecting, and for each whole transfer.
  std::string congestion_control;  // Empty is the system's.
  bool busy_poll = false;          // Spin for a moment before sleeping on a frame.
  bool zero_copy = true;           // Allow vmsplice and splice.

  void check() const;
};

// One path to a server: usually a pair of NICs.
struct Link {
  std::string remote;  // "host:port" or "[v6]:port".
  std::string local_address = {};
  std::string interface = {};
  int numa_node = kAnyNode;

  void check() const;
  bool operator==(const Link&) const = default;
};

// One address that a server listens on.
struct Listen {
  std::string address = "127.0.0.1";
  int port = 0;
  int numa_node = kAnyNode;

  void check() const;
};

struct Endpoint {
  std::string host;
  int port;

  static Endpoint parse(const std::string& endpoint);
  std::string str() const;
};

}  // namespace raiden
