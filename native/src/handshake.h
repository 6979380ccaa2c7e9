// The start of every connection. Each side proves that it knows the token, by an HMAC of both
// sides' fresh nonces, and then the geometries are compared.
#pragma once

#include <string>

#include "connection.h"

namespace raiden {

struct Identity {
  std::string service;  // Both sides must name the same one.
  Geometry geometry;
  std::string token;
  uint64_t slot_blocks = 1;  // The most blocks that one frame of a read may carry.
};

struct PeerInfo {
  Geometry geometry;
  uint64_t slot_blocks;
  std::string congestion_control;  // "ours/theirs" if the two sides differ.
};

uint64_t random_word();

PeerInfo greet_server(Connection& connection, const Identity& self, const Deadline& deadline);
PeerInfo greet_client(Connection& connection, const Identity& self, const Deadline& deadline);

}  // namespace raiden
