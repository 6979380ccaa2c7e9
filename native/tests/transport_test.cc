#include <future>

#include "block_client.h"
#include "block_server.h"
#include "bounds.h"
#include "support.h"

namespace raiden::tests {

TEST_CASE("pushes and pulls move the listed blocks, in any geometry and over any streams") {
  size_t spliced = 0, striped = 0;
  for (uint64_t seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    Dice& dice = scenario.dice;
    const bool pushes = dice.flip();
    const TransportOptions options{"secret", 60, "", dice.flip(), dice.between(0, 3) > 0};
    BlockServer server(pushes ? scenario.destination : scenario.source,
                       std::vector<Listen>(dice.between(1, 2)), options);
    server.arm(pushes ? scenario.blocks.destination : scenario.blocks.source, pushes, !pushes);
    BlockClient client(pushes ? scenario.source : scenario.destination,
                       links_to(server.endpoints()), dice.between(1, 3), options);
    const TransferReport report =
        pushes ? client.push(scenario.blocks) : client.pull(scenario.blocks);
    server.arm({}, false, false);
    CHECK(report.payload_bytes == scenario.nbytes());
    CHECK((pushes ? server.bytes_received() : server.bytes_sent()) == scenario.nbytes());
    CHECK(scenario.arrived());
    spliced += report.spliced;
    striped += report.streams > 1;
  }
  CHECK(spliced > 0);
  CHECK(striped > 0);
}

TEST_CASE("closing either end, or disarming, ends transfers under way") {
  const auto local = BlockCache::allocate({2, 8, 64 * kKiB});
  const BlockPairs all = BlockPairs::of({}, {}, 8);
  for (int round = 0; round < 18; ++round) {
    BlockServer server(BlockCache::allocate(local->geometry()), {Listen{}}, {});
    server.arm({}, true, true);
    BlockClient client(local, links_to(server.endpoints()), 2, {});
    client.push(all);
    auto failure = std::async(std::launch::async, [&] {
      return error_of([&] {
        while (true) round % 2 ? client.push(all) : client.pull(all);
      });
    });
    while (server.bytes_received() + server.bytes_sent() < 2 * local->geometry().nbytes()) {
      std::this_thread::yield();
    }
    if (round % 3 == 0) server.close();
    if (round % 3 == 1) client.close();
    if (round % 3 == 2) server.arm({}, false, false);
    CHECK(failure.get() != "");
    CHECK_FAILS_WITH(client.push(all), "make a new one");
  }
}

TEST_CASE("a peer that stops reading ends a spliced push by its deadline, or by an interrupt") {
  const auto cache = BlockCache::allocate({1, 48, kMiB});
  for (const bool interrupted : {false, true}) {
    std::promise<void> ended;
    Listener frozen({Listen{}}, {kBlockService, cache->geometry(), ""}, {},
                    [&](Connection&, const PeerInfo&, int) { ended.get_future().wait(); });
    BlockClient client(cache, links_to(frozen.endpoints()), 1, {"", interrupted ? 600 : 1.5, ""});
    {
      const InterruptScope scope(interrupted ? +[] { return true; } : nullptr);
      CHECK_FAILS_WITH(client.push(BlockPairs::of({}, {}, 48)),
                       interrupted ? "interrupted" : "timed out after 1.5 s");
    }
    ended.set_value();
  }
}

TEST_CASE("a peer that goes away in mid-push raises no SIGPIPE") {
  const auto cache = BlockCache::allocate({1, 48, kMiB});
  for (const bool zero_copy : {false, true}) {
    // A peer that has closed in good order answers with a reset, and the next send has EPIPE.
    Listener leaving({Listen{}}, {kBlockService, cache->geometry(), ""}, {},
                     [](Connection&, const PeerInfo&, int) {});
    BlockClient client(cache, links_to(leaving.endpoints()), 1, {"", 60, "", false, zero_copy});
    leaving.close();
    CHECK_FAILS_WITH(client.push(BlockPairs::of({}, {}, 48)), "the connection failed");
  }
}

}  // namespace raiden::tests
