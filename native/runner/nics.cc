#include "nics.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <memory>

#include "error.h"

namespace raiden::runner {
namespace {

bool is_v6(const std::string& address) { return address.find(':') != std::string::npos; }

// The address's bits as a text of '0' and '1'; empty if it is no address.
std::string bits_of(const std::string& address) {
  std::array<uint8_t, 16> bytes{};
  if (inet_pton(is_v6(address) ? AF_INET6 : AF_INET, address.c_str(), bytes.data()) != 1) return "";
  std::string bits(is_v6(address) ? 128 : 32, '0');
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = bytes[i / 8] & (0x80 >> i % 8) ? '1' : '0';
  return bits;
}

std::string address_of(const sockaddr* address, int family) {
  const void* bytes = &reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
  if (family == AF_INET6) bytes = &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
  char out[INET6_ADDRSTRLEN] = "";
  inet_ntop(family, bytes, out, sizeof out);
  return out;
}

int numa_node_of(const std::string& name) {
  // A virtio NIC's node is that of the PCI device above it.
  for (const char* file : {"/device/numa_node", "/device/../numa_node"}) {
    const std::string node = read_system_file(text("/sys/class/net/", name, file));
    if (!node.empty()) return std::stoi(node);
  }
  return kAnyNode;
}

// An entry for each address. Link-local IPv6 is left out: its scope means nothing to a peer.
std::vector<Nic> local_nics(bool only_up) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw TransferError("cannot list the NICs: " + errno_text(errno));
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Nic> nics;
  for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
    const int family = entry->ifa_addr && entry->ifa_netmask ? entry->ifa_addr->sa_family : 0;
    if (family != AF_INET && family != AF_INET6) continue;
    const std::string address = address_of(entry->ifa_addr, family);
    if (address.starts_with("fe80:") || (only_up && !(entry->ifa_flags & IFF_UP))) continue;
    const std::string mask = bits_of(address_of(entry->ifa_netmask, family));
    nics.push_back({entry->ifa_name, address,
                    static_cast<int>(std::count(mask.begin(), mask.end(), '1')),
                    numa_node_of(entry->ifa_name)});
  }
  return nics;
}

// -1 across families.
int common_bits(const NicPair& pair) {
  const std::string one = bits_of(pair.sender.address), other = bits_of(pair.receiver.address);
  if (one.size() != other.size()) return -1;
  return static_cast<int>(std::mismatch(one.begin(), one.end(), other.begin()).first - one.begin());
}

bool shares_subnet(const NicPair& pair) {
  const bool v6 = is_v6(pair.sender.address);
  // Cloud hosts give a NIC the mask of a single address, which hides its real subnet.
  const bool hidden = pair.sender.prefix_length == (v6 ? 128 : 32);
  return common_bits(pair) >= (hidden ? (v6 ? 64 : 16) : pair.sender.prefix_length);
}

std::vector<NicPair> candidate_pairs(const NicOffer& sender, const NicOffer& receiver) {
  std::vector<NicPair> pairs;
  for (const Nic& from : sender.data.empty() ? std::vector{sender.control} : sender.data) {
    for (const Nic& to : receiver.data.empty() ? std::vector{receiver.control} : receiver.data) {
      // Hosts that both have one address have it on a private bridge, or are one host.
      const bool plausible = shares_subnet({from, to}) && from.address != to.address;
      if (plausible || sender.named || receiver.named) pairs.push_back({from, to});
    }
  }
  std::stable_sort(pairs.begin(), pairs.end(), [](const NicPair& one, const NicPair& other) {
    return common_bits(one) > common_bits(other);
  });
  return pairs;
}

}  // namespace

Nic find_nic(const std::string& name_or_address, bool prefer_v6) {
  const std::string bits = bits_of(name_or_address);
  std::vector<Nic> found = local_nics(/*only_up=*/false);
  std::erase_if(found, [&](const Nic& nic) {
    return nic.name != name_or_address && bits_of(nic.address) != bits;
  });
  if (bits.starts_with("01111111") && bits.size() == 32) return {"lo", name_or_address, 8};
  require(!found.empty(), "this host has no interface with ",
          bits.empty() ? "an address and the name '" : "the address '", name_or_address, "'");
  const auto preferred = std::find_if(
      found.begin(), found.end(), [&](const Nic& nic) { return is_v6(nic.address) == prefer_v6; });
  return preferred == found.end() ? found.front() : *preferred;
}

std::vector<Nic> find_nics(const std::string& names) {
  std::vector<Nic> nics;
  for (size_t start = 0, end; start < names.size(); start = end + 1) {
    end = std::min(names.find(',', start), names.size());
    const Nic nic = find_nic(names.substr(start, end - start));
    if (std::find(nics.begin(), nics.end(), nic) == nics.end()) nics.push_back(nic);
  }
  return nics;
}

bool is_own_address(const std::string& address) {
  const std::vector<Nic> nics = local_nics(/*only_up=*/false);
  return address.starts_with("127.") ||
         std::ranges::any_of(nics, [&](const Nic& nic) { return nic.address == address; });
}

std::vector<Nic> discover_nics(bool prefer_v6) {
  constexpr std::array kVirtual = {"docker", "nodelocaldns", "veth", "lxc", "cilium"};
  std::vector<Nic> nics;
  for (const Nic& nic : local_nics(/*only_up=*/true)) {
    const auto is_prefix = [&](const char* prefix) { return nic.name.starts_with(prefix); };
    if (nic.name == "lo" || std::any_of(kVirtual.begin(), kVirtual.end(), is_prefix)) continue;
    const Nic chosen = find_nic(nic.name, prefer_v6);
    if (std::find(nics.begin(), nics.end(), chosen) == nics.end()) nics.push_back(chosen);
  }
  return nics;
}

std::vector<NicPair> pair_nics(const NicOffer& sender, const NicOffer& receiver) {
  const std::vector<NicPair> candidates = candidate_pairs(sender, receiver);
  std::vector<NicPair> links;
  const auto unused = [&](Nic NicPair::* side, const NicPair& pair) {
    return std::none_of(links.begin(), links.end(),
                        [&](const NicPair& link) { return link.*side == pair.*side; });
  };
  for (const NicPair& pair : candidates) {
    if (unused(&NicPair::sender, pair) && unused(&NicPair::receiver, pair)) links.push_back(pair);
  }
  for (const NicPair& pair : candidates) {
    if ((sender.named && unused(&NicPair::sender, pair)) ||
        (receiver.named && unused(&NicPair::receiver, pair))) {
      links.push_back(pair);
    }
  }
  if (links.empty()) links.push_back({sender.control, receiver.control});
  return links;
}

}  // namespace raiden::runner
