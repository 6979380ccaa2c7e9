// Feeds the frame parser arbitrary bytes. It may only refuse them, or accept them and then stay
// within the armed blocks. Run it in a folder that has a `corpus` folder, which it seeds.

#include <cstdlib>
#include <fstream>

#include "wire.h"

namespace raiden {
namespace {

constexpr Geometry kGeometry{3, 8, 5};
constexpr BlockId kArmedBlocks = 6;

// The heap holds only the armed blocks, so ASan reports any access to another.
const BlockCache& fuzzed_cache() {
  static const BlockCache cache = [] {
    std::vector<std::vector<Region>> layers;
    while (layers.size() < kGeometry.num_layers) {
      const std::shared_ptr<std::byte[]> armed(new std::byte[kArmedBlocks * kGeometry.block_bytes]);
      layers.push_back({{armed.get(), kGeometry.num_blocks * kGeometry.block_bytes, armed}});
    }
    return BlockCache(layers, kGeometry.num_blocks);
  }();
  return cache;
}

void write_blocks(const wire::Blocks& blocks) {
  static const BlockSet armed(first_blocks(kArmedBlocks), kGeometry.num_blocks);
  const BlockView view{fuzzed_cache(), blocks.checked(kGeometry, armed)};
  SpanCursor cursor(view);
  uint64_t written = 0;
  for (std::span<std::byte> span; !(span = cursor.next(7)).empty(); written += span.size()) {
    std::fill(span.begin(), span.end(), std::byte{1});
  }
  if (written != view.nbytes()) std::abort();
}

template <class Message>
void parse_as(const wire::Header& header, std::string_view bytes) {
  if (header.type != Message::kType) return;
  const auto message = wire::decode<Message>(bytes);
  if (wire::encode(message).size() != wire::kHeaderBytes + bytes.size()) std::abort();
  if constexpr (std::is_base_of_v<wire::Blocks, Message>) write_blocks(message);
  if constexpr (std::is_same_v<wire::Read, Message>) write_blocks(message.blocks);
}

template <class... Messages>
struct Protocol {
  static void parse(std::string_view frame) {
    const wire::Header header = wire::decode_header(frame.substr(0, wire::kHeaderBytes));
    (parse_as<Messages>(header, frame.substr(wire::kHeaderBytes, header.message_bytes)), ...);
  }
  static std::vector<std::string> empty_frames() { return {wire::encode(Messages{})...}; }
};

using namespace wire;
using Frames = Protocol<Hello, Challenge, Proof, Welcome, Refusal, Push, Pull, Read, Data, Sent,
                        Received, Note>;

}  // namespace
}  // namespace raiden

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  using namespace raiden;
  std::vector<std::string> seeds = Frames::empty_frames();
  seeds.push_back(encode(Push{{3, 1, 7, {5, 0, 1}}}, 35));
  seeds.push_back(encode(Pull{{4, 3, 2, {2, 3}}}));
  seeds.push_back(encode(Read{1, 2, 0, 1, {2, 0, 6, {4, 5}}}));
  seeds.push_back(encode(Refusal{"why"}));
  for (size_t i = 0; i < seeds.size(); ++i) std::ofstream(text("corpus/seed", i)) << seeds[i];
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    raiden::Frames::parse({reinterpret_cast<const char*>(data), size});
  } catch (const raiden::wire::Violation&) {
  }
  return 0;
}
