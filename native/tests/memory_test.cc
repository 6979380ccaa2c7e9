#include <cstring>
#include <set>

#include "bounds.h"
#include "copier.h"
#include "error.h"
#include "segment_copy.h"
#include "support.h"

namespace raiden::tests {

TEST_CASE("a copy moves the listed blocks and nothing else, in any geometry") {
  Copier copier(3);
  for (uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    const Scenario scenario(seed);
    copier.copy(*scenario.source, *scenario.destination, scenario.blocks);
    CHECK(scenario.arrived());
    CHECK(!verify_pattern(*scenario.destination, seed, scenario.blocks, true));
  }
}

TEST_CASE("a copy that outgrows the CPU's cache streams, where the processor can") {
  Dice dice(1);
  const Geometry geometry{2, 9, kMiB + 77};
  const auto source = dice.cache(geometry), destination = dice.cache(geometry);
  fill_pattern(*source, 5);
  const BlockPairs all = BlockPairs::of({}, {}, geometry.num_blocks);
  Copier copier(2);
  copier.copy(*source, *destination, all);
  CHECK((copier.path() == CopyPath::kAvx2Stream) == streaming_copy_supported());
  CHECK(!verify_pattern(*destination, 5, all));
}

TEST_CASE("streaming stores are exact at every length and alignment") {
  if (!streaming_copy_supported()) return;
  Dice dice(2);
  for (size_t length = 1; length < 700; ++length) {
    const size_t skew = dice.between(0, 63);
    std::vector<std::byte> source(length), destination(skew + length);
    for (std::byte& byte : source) byte = static_cast<std::byte>(dice.between(1, 255));
    const Segment segment{&destination[skew], source.data(), length};
    streaming_copy({&segment, 1});
    source.insert(source.begin(), skew, std::byte{0});
    REQUIRE((source == destination));
  }
}

TEST_CASE("a cursor yields a stripe's bytes from any offset, in spans of any size") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Scenario scenario(seed);
    const BlockList& list = scenario.blocks.source;
    const Stripe whole = Stripe::whole(list, scenario.source->geometry().num_layers);
    const Stripe stripe =
        whole.slice(scenario.dice.between(0, whole.count - 1), scenario.dice.between(1, 50));
    std::string wanted, got;
    for (uint64_t at = stripe.first; at < stripe.first + stripe.count; ++at) {
      wanted += block_content(*scenario.source, at / list.size(), list[at % list.size()]);
    }
    const uint64_t skip = scenario.dice.between(0, wanted.size());
    SpanCursor cursor({*scenario.source, stripe}, skip);
    for (std::span<std::byte> span;
         !(span = cursor.next(scenario.dice.between(1, 9000))).empty();) {
      got.append(reinterpret_cast<char*>(span.data()), span.size());
    }
    CHECK((got == wanted.substr(skip)));
  }
}

TEST_CASE("the verifier names the very byte that has one flipped bit") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    const Geometry geometry = dice.geometry();
    const auto cache = dice.cache(geometry);
    fill_pattern(*cache, seed);
    const BlockList all = first_blocks(geometry.num_blocks);
    const uint64_t at = dice.between(0, geometry.nbytes() - 1);
    SpanCursor({*cache, Stripe::whole(all, geometry.num_layers)}, at).next(1)[0] ^=
        static_cast<std::byte>(1 << dice.between(0, 7));
    const std::optional<Mismatch> found = verify_pattern(*cache, seed, {all, all});
    REQUIRE(found);
    CHECK((found->layer * geometry.num_blocks + found->block) * geometry.block_bytes +
              found->byte ==
          at);
  }
}

TEST_CASE("no word repeats across seeds, layers, blocks and offsets") {
  const auto cache = BlockCache::allocate({4, 16, 256});
  std::set<uint64_t> words;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    fill_pattern(*cache, seed);
    const auto* first = reinterpret_cast<const uint64_t*>(cache->shards(0)[0].memory.data);
    words.insert(first, first + cache->geometry().nbytes() / 8);
  }
  CHECK(words.size() == cache->geometry().nbytes());
}

TEST_CASE("no block of a pattern begins with poison") {
  const auto cache = BlockCache::allocate({1, 8192, 1});
  fill_pattern(*cache, 0);
  CHECK(std::memchr(cache->shards(0)[0].memory.data, kPoisonByte, 8192) == nullptr);
}

TEST_CASE("the first failure of a pool's work reaches its caller, and the pool goes on") {
  ThreadPool pool(4);
  const auto fail_once = [](uint64_t piece) { require(piece != 77, "piece ", piece); };
  CHECK_FAILS_WITH(pool.for_each(1000, fail_once), "piece 77");
  std::atomic<uint64_t> sum = 0;
  pool.for_each(1000, [&](uint64_t piece) { sum += piece; });
  CHECK(sum == 499'500);
}

}  // namespace raiden::tests
