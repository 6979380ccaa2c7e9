#include "manager.h"

#include <cstring>
#include <future>

#include "support.h"

namespace raiden::tests {

// Reaches a cache the way an accelerator's is reached. `before` runs ahead of each copy.
std::shared_ptr<Device> behind_callbacks(
    std::shared_ptr<BlockCache> cache, std::function<void()> before = [] {}) {
  const auto copy = [=](bool to_host, uint64_t layer, std::span<const BlockId> blocks,
                        const Region& host) {
    before();
    std::byte* packed = host.data;
    for (BlockId block : blocks) {
      for (const BlockCache::Shard& shard : cache->shards(layer)) {
        std::byte* piece = shard.piece(block).data();
        std::memcpy(to_host ? packed : piece, to_host ? piece : packed, shard.piece_bytes);
        packed += shard.piece_bytes;
      }
    }
  };
  return std::make_shared<CallbackDevice>(
      "callbacks", cache->geometry(), std::bind_front(copy, true), std::bind_front(copy, false));
}

std::shared_ptr<Device> any_device(Dice& dice, const std::shared_ptr<BlockCache>& cache) {
  return dice.flip() ? behind_callbacks(cache) : std::make_shared<CpuDevice>(cache);
}

TEST_CASE("a read moves the listed blocks, whatever the geometry, streams and slots") {
  for (uint64_t seed = 0; seed < 80; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    Dice& dice = scenario.dice;
    const auto options = [&](size_t listeners) {
      return ManagerOptions{0, std::vector<Listen>(listeners), dice.between(1, 3),
                            dice.between(1, 4), dice.between(1, 100'000)};
    };
    KVCacheManager sender(any_device(dice, scenario.source), options(dice.between(1, 2)));
    KVCacheManager receiver(any_device(dice, scenario.destination), options(0));
    for (uint64_t uuid = 1; uuid <= 2; ++uuid) {
      poison(*scenario.destination);
      CHECK(sender.register_read("r", uuid, scenario.blocks.source));
      receiver.start_read("r", uuid, links_to(sender.endpoints()), scenario.blocks);
      const ReadReport received = receiver.wait("r"), sent = sender.wait("r");
      CHECK(scenario.arrived());
      CHECK(received.payload_bytes == scenario.nbytes());
      CHECK(sent.payload_bytes == scenario.nbytes());
      CHECK(received.d2h_busy_ns == sent.d2h_busy_ns);
    }
  }
}

TEST_CASE("blocks survive d2h and h2d through any host blocks") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    const BlockList& through = scenario.blocks.destination;
    const ManagerOptions options{.host_blocks = 24, .copy_threads = 2};
    KVCacheManager from(any_device(scenario.dice, scenario.source), options);
    KVCacheManager to(any_device(scenario.dice, scenario.destination), options);
    from.d2h({scenario.blocks.source, through})->wait();
    Copier(1).copy(*from.host(), *to.host(), {through, through});
    to.h2d({through, through})->wait();
    CHECK(scenario.arrived());
  }
}

TEST_CASE("D2H runs ahead while H2D is still busy with the first slot") {
  const Geometry geometry{4, 1, 64};
  std::promise<void> last_d2h;
  const std::shared_future<void> sender_done = last_d2h.get_future();
  std::atomic<int> copies = 0;
  const auto count = [&] {
    if (++copies == 4) last_d2h.set_value();
  };
  const auto hold = [&] {
    require(sender_done.wait_for(std::chrono::seconds(30)) == std::future_status::ready, "serial");
  };
  KVCacheManager sender(behind_callbacks(BlockCache::allocate(geometry), count),
                        {.listen = {Listen{}}, .slot_bytes = 64});
  KVCacheManager receiver(behind_callbacks(BlockCache::allocate(geometry), hold),
                          {.slot_bytes = 64});
  sender.register_read("r", 1, {0});
  receiver.start_read("r", 1, links_to(sender.endpoints()), {{0}, {0}});
  CHECK(receiver.wait("r").payload_bytes == geometry.nbytes());
}

TEST_CASE("a read arrives whichever of its sides has no staging") {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    if (scenario.blocks.source.empty()) continue;
    KVCacheManager sender(std::make_shared<CpuDevice>(scenario.source),
                          {.listen = {Listen{}}, .staged = seed % 3 == 1});
    KVCacheManager receiver(
        std::make_shared<CpuDevice>(scenario.destination),
        {.parallelism = 2, .slot_bytes = 1 + seed * 20000, .staged = seed % 3 == 2});
    sender.register_read("r", 1, scenario.blocks.source);
    receiver.start_read("r", 1, links_to(sender.endpoints()), scenario.blocks);
    CHECK(receiver.wait("r").payload_bytes == sender.wait("r").payload_bytes);
    CHECK(scenario.arrived());
  }
}

TEST_CASE("a small read ends while a large one that began earlier is held up") {
  const Geometry geometry{1, 5, 1 * kMiB};
  std::promise<void> entered, released;
  const std::shared_future<void> release = released.get_future();
  std::atomic<int> copies = 0;
  const auto hold_the_first = [&] {
    if (++copies > 1) return;
    entered.set_value();
    release.wait();
  };
  KVCacheManager sender(behind_callbacks(BlockCache::allocate(geometry), hold_the_first),
                        {.listen = {Listen{}}});
  KVCacheManager receiver(std::make_shared<CpuDevice>(BlockCache::allocate(geometry)), {});
  sender.register_read("large", 1, {0, 1, 2, 3});
  sender.register_read("small", 2, {4});
  receiver.start_read("large", 1, links_to(sender.endpoints()), {{0, 1, 2, 3}, {0, 1, 2, 3}});
  entered.get_future().wait();
  CHECK(receiver.wait_any(0).empty());
  receiver.start_read("small", 2, links_to(sender.endpoints()), {{4}, {4}});
  CHECK(receiver.wait_any(30) == std::vector<std::string>{"small"});
  released.set_value();
  CHECK(receiver.wait("small").payload_bytes == 1 * kMiB);
  CHECK(receiver.wait("large").payload_bytes == 4 * kMiB);
}

TEST_CASE("closing a manager with reads under way gives each of them an outcome") {
  const Geometry geometry{4, 8, 32 * kKiB};
  const BlockPairs all = BlockPairs::of({}, {}, 8);
  for (int round = 0; round < 10; ++round) {
    KVCacheManager sender(std::make_shared<CpuDevice>(BlockCache::allocate(geometry)),
                          {.listen = {Listen{}}, .slot_bytes = 1});
    KVCacheManager receiver(std::make_shared<CpuDevice>(BlockCache::allocate(geometry)),
                            {.parallelism = 2});
    for (uint64_t uuid = 0; uuid < 20; ++uuid) {
      sender.register_read(text(uuid), uuid, all.source);
      receiver.start_read(text(uuid), uuid, links_to(sender.endpoints()), all);
    }
    receiver.wait("0");
    (round % 2 ? sender : receiver).close();
    (round % 2 ? receiver : sender).close();
    const FinishedRequests finished = receiver.poll_stats();
    CHECK(finished.received.size() + finished.failed.size() == 19);
  }
}

}  // namespace raiden::tests
