// Which NICs carry the data, and which of the sender's goes with which of the receiver's.
#pragma once

#include <string>
#include <vector>

#include "host.h"

namespace raiden::runner {

struct Nic {
  std::string name;
  std::string address;
  int prefix_length = 0;
  int numa_node = kAnyNode;

  bool operator==(const Nic&) const = default;
};

// The NICs that one side would use.
struct NicOffer {
  Nic control;  // It serves when there is no other.
  std::vector<Nic> data;
  bool named = false;  // Named NICs must all work; discovered ones need a partner on their subnet.
};

struct NicPair {
  Nic sender;
  Nic receiver;
};

// These throw std::invalid_argument if this host lacks one. `names` are separated by commas.
Nic find_nic(const std::string& name_or_address, bool prefer_v6 = false);
std::vector<Nic> find_nics(const std::string& names);

// Whether packets to this address stay within this host.
bool is_own_address(const std::string& address);

// Those that are up, but for loopback and the interfaces of containers.
std::vector<Nic> discover_nics(bool prefer_v6);

// Both sides work out the same links: by the longest common prefix, each NIC once if possible.
std::vector<NicPair> pair_nics(const NicOffer& sender, const NicOffer& receiver);

}  // namespace raiden::runner
