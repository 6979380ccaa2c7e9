#include "wire.h"

#include <sys/socket.h>

#include <thread>

#include "bounds.h"
#include "connection.h"
#include "support.h"

namespace raiden::tests {

TEST_CASE("HMAC-SHA-256 gives the digests of RFC 4231") {
  const auto hex = [](const Digest& digest) {
    std::string out;
    for (uint8_t byte : digest)
      out += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    return out;
  };
  CHECK(hex(hmac_sha256("Jefe", "what do ya want for nothing?")) ==
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
  CHECK(hex(hmac_sha256(std::string(131, '\xaa'),
                        "Test Using Larger Than Block-Size Key - Hash Key First")) ==
        "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
}

TEST_CASE("a header beyond the limits is refused") {
  const auto decode = [](wire::Header header) {
    return wire::decode_header(wire::encode_header(header));
  };
  CHECK(decode({wire::Type::kPush, 4 * kMaxBlocks, kMaxBytes}).payload_bytes == kMaxBytes);
  CHECK_FAILS_WITH(decode({wire::Type{0}, 0, 0}), "unknown frame type 0");
  CHECK_FAILS_WITH(decode({wire::Type::kHello, kMiB, 0}), "exceeds the limit");
  CHECK_FAILS_WITH(decode({wire::Type::kPull, 8 * kMaxBlocks, 0}), "exceeds the limit");
  CHECK_FAILS_WITH(decode({wire::Type::kPull, 0, 1}), "a payload of 1 bytes");
  CHECK_FAILS_WITH(decode({wire::Type::kData, 0, kMaxBytes + 1}), "exceeds the limit");
}

TEST_CASE("a message that is cut off anywhere, or too long, is refused") {
  const std::string message =
      wire::encode(wire::Read{1, 2, 0, 1, {3, 0, 3, {7, 8, 9}}}).substr(wire::kHeaderBytes);
  CHECK(wire::decode<wire::Read>(message).blocks.ids[2] == 9);
  for (size_t length = 0; length < message.size(); ++length) {
    CHECK_FAILS_WITH(wire::decode<wire::Read>(message.substr(0, length)), "cut off");
  }
  CHECK_FAILS_WITH(wire::decode<wire::Read>(message + "x"), "1 bytes too many");
}

TEST_CASE("a stripe outside the cache or its armed blocks is refused") {
  const Geometry geometry{2, 8, 16};
  const BlockSet armed({1, 2}, geometry.num_blocks);
  const auto check = [&](const wire::Blocks& blocks) { blocks.checked(geometry, armed); };
  CHECK_NOTHROW(check({2, 0, 4, {1, 2}}));
  CHECK_FAILS_WITH(check({0, 0, 0, {}}), "a list of 0 blocks");
  CHECK_FAILS_WITH(check({2, 1, 4, {1, 2}}), "outside a transfer of 4");
  CHECK_FAILS_WITH(check({2, UINT64_MAX, 2, {1, 2}}), "outside a transfer of 4");
  CHECK_FAILS_WITH(check({2, 2, UINT64_MAX, {1, 2}}), "outside a transfer of 4");
  CHECK_FAILS_WITH(check({2, 0, 4, {1}}), "1 block ids came in place of 2");
  CHECK_FAILS_WITH(check({2, 0, 4, {1, 3}}), "block 3 is not armed");
  CHECK_FAILS_WITH(check({2, 0, 4, {1, 8}}), "block 8 is not armed");
}

TEST_CASE("a frame that trickles in, a few bytes at a time, arrives whole") {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    const Geometry& geometry = scenario.destination->geometry();
    const Stripe stripe = Stripe::whole(scenario.blocks.destination, geometry.num_layers);
    std::string frame = wire::encode(wire::Push{wire::Blocks::of(stripe)}, scenario.nbytes());
    for (uint64_t layer = 0; layer < geometry.num_layers; ++layer) {
      for (BlockId block : scenario.blocks.source) {
        frame += block_content(*scenario.source, layer, block);
      }
    }
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    const Descriptor writing(ends[0]);
    Connection connection(Socket(Descriptor(ends[1]), "peer"), {});
    const std::jthread writer([&] {
      for (size_t at = 0, length; at < frame.size(); at += length) {
        length = std::min(frame.size() - at, scenario.dice.between(1, at < 200 ? 5 : 5000));
        if (send(writing.get(), &frame[at], length, MSG_NOSIGNAL) < 0) return;
        // One pause outlasts a wait slice, so that a receive really returns in mid-payload.
        const bool halfway = at <= frame.size() / 2 && at + length > frame.size() / 2;
        if (halfway && seed < 8) std::this_thread::sleep_for(2 * kWaitSlice);
      }
    });
    const Deadline deadline(60);
    const wire::Header header = connection.receive_header(deadline);
    const auto push = connection.receive<wire::Push>(header, deadline);
    const BlockSet armed(scenario.blocks.destination, geometry.num_blocks);
    connection.receive_payload(header, {*scenario.destination, push.checked(geometry, armed)},
                               deadline);
    CHECK(scenario.arrived());
  }
}

}  // namespace raiden::tests
