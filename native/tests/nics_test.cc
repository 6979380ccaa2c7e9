#include "nics.h"

#include "support.h"

namespace raiden::tests {

using runner::Nic;
using runner::NicOffer;

std::string paired(const NicOffer& sender, const NicOffer& receiver) {
  std::string links;
  for (const runner::NicPair& link : runner::pair_nics(sender, receiver)) {
    links += link.sender.name + ">" + link.receiver.name + " ";
  }
  return links;
}

TEST_CASE("NICs are paired by subnet") {
  const Nic a0{"a0", "10.0.0.1", 24}, a1{"a1", "10.0.1.1", 24}, lone{"lone", "10.9.0.1", 24};
  const Nic b0{"b0", "10.0.0.2", 24}, b1{"b1", "10.0.1.2", 24}, bridge{"br", "172.17.0.1", 16};
  CHECK(paired({a0, {a0, a1}}, {b0, {b1, b0}}) == "a0>b0 a1>b1 ");
  // A discovered NIC without a partner is left out, but a named one must be used.
  CHECK(paired({a0, {lone, a1}}, {b0, {b0, b1}}) == "a1>b1 ");
  CHECK(paired({a0, {lone, a1}, true}, {b0, {b1}}) == "a1>b1 lone>b1 ");
  // A private bridge leads nowhere, so the control NICs serve.
  CHECK(paired({a0, {bridge}}, {b0, {bridge}}) == "a0>b0 ");
}

TEST_CASE("NICs with a cloud's single-address masks are paired by their nearest addresses") {
  const Nic a0{"a0", "10.1.0.5", 32}, a1{"a1", "fd00:2::5", 128};
  const Nic b0{"b0", "10.1.7.9", 32}, b1{"b1", "fd00:2::9", 128};
  CHECK(paired({a0, {a0, a1}}, {b0, {b0, b1}}) == "a1>b1 a0>b0 ");
}

}  // namespace raiden::tests
