#include "options.h"

#include <net/if.h>

#include <charconv>

#include "deadline.h"
#include "error.h"
#include "socket.h"

namespace raiden {

void TransportOptions::check() const {
  check_timeout(timeout_s);
  if (!congestion_control.empty()) check_congestion_control(congestion_control);
}

void Link::check() const {
  Endpoint::parse(remote);
  require(interface.size() < IFNAMSIZ, "'", interface, "' is too long for an interface's name");
  check_numa_node(numa_node);
}

void Listen::check() const {
  require(!address.empty(), "the address to listen on is empty; 0.0.0.0 or :: is every address");
  require(port >= 0 && port <= 65535, "a port must be from 0 to 65535, not ", port);
  check_numa_node(numa_node);
}

Endpoint Endpoint::parse(const std::string& endpoint) {
  const size_t colon = endpoint.rfind(':');
  Endpoint parsed{endpoint.substr(0, colon), 0};
  const bool bracketed = parsed.host.starts_with('[') && parsed.host.ends_with(']');
  if (bracketed) parsed.host = parsed.host.substr(1, parsed.host.size() - 2);
  const char* const end = endpoint.data() + endpoint.size();
  require(colon != std::string::npos && !parsed.host.empty() &&
              parsed.host.find_first_of(bracketed ? "[]" : "[]:") == std::string::npos &&
              std::from_chars(endpoint.data() + colon + 1, end, parsed.port).ptr == end &&
              parsed.port >= 1 && parsed.port <= 65535,
          "'", endpoint, "' is not host:port or [IPv6 address]:port");
  return parsed;
}

std::string Endpoint::str() const {
  return host.find(':') == std::string::npos ? text(host, ":", port) : text("[", host, "]:", port);
}

}  // namespace raiden
