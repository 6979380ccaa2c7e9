#include "wire.h"

#include <algorithm>

#include "bounds.h"

namespace raiden::wire {
namespace {

constexpr std::string_view kMagic = "RDNP";
constexpr uint64_t kMaxSmallMessageBytes = 2 * kKiB;

template <class Integer>
void store(Integer value, char* out) {
  for (size_t i = 0; i < sizeof value; ++i) out[i] = static_cast<char>(value >> (8 * i));
}

template <class Integer>
Integer load(const char* in) {
  uint64_t value = 0;
  for (size_t i = 0; i < sizeof(Integer); ++i) {
    value |= uint64_t{static_cast<uint8_t>(in[i])} << (8 * i);
  }
  return static_cast<Integer>(value);
}

template <class... Parts>
void expect(bool holds, const Parts&... message) {
  if (!holds) throw Violation(text(message...));
}

}  // namespace

std::string encode_header(const Header& header) {
  std::string bytes(kMagic);
  bytes.resize(kHeaderBytes);
  store(kVersion, &bytes[4]);
  store(static_cast<uint16_t>(header.type), &bytes[6]);
  store(header.message_bytes, &bytes[8]);
  store(header.payload_bytes, &bytes[16]);
  return bytes;
}

void check_header_start(std::string_view bytes) {
  expect(kMagic.starts_with(bytes.substr(0, kMagic.size())), "not the raiden-perf protocol");
  if (bytes.size() < 6) return;
  const auto version = load<uint16_t>(&bytes[4]);
  expect(version == kVersion, "got protocol version ", version, " but speak version ", kVersion,
         "; install the same raiden-perf on both sides");
}

Header decode_header(std::string_view bytes) {
  expect(bytes.size() == kHeaderBytes, "a frame's header is cut off");
  check_header_start(bytes);
  const auto type = load<uint16_t>(&bytes[6]);
  const Header header{Type{type}, load<uint64_t>(&bytes[8]), load<uint64_t>(&bytes[16])};
  expect(header.type >= Type::kHello && header.type <= Type::kNote, "unknown frame type ", type);

  const bool lists_blocks = header.type >= Type::kPush && header.type <= Type::kRead;
  const uint64_t max_message_bytes =
      kMaxSmallMessageBytes + (lists_blocks ? kMaxBlocks * sizeof(BlockId) : 0);
  expect(header.message_bytes <= max_message_bytes, "a message of ", header.message_bytes,
         " bytes exceeds the limit of ", max_message_bytes);
  const uint64_t max_payload_bytes =
      header.type == Type::kPush || header.type == Type::kData ? kMaxBytes : 0;
  expect(header.payload_bytes <= max_payload_bytes, "a payload of ", header.payload_bytes,
         " bytes exceeds the limit of ", max_payload_bytes);
  return header;
}

void Writer::operator()(uint64_t value) {
  bytes.resize(bytes.size() + sizeof value);
  store(value, &bytes[bytes.size() - sizeof value]);
}

void Writer::operator()(std::span<const uint8_t> fixed) {
  bytes.append(reinterpret_cast<const char*>(fixed.data()), fixed.size());
}

void Writer::operator()(const std::string& printable) {
  const size_t length = std::min(printable.size(), kMaxTextBytes);
  (*this)(length);
  bytes.append(printable, 0, length);
}

void Writer::operator()(const BlockList& blocks) {
  (*this)(blocks.size());
  const size_t start = bytes.size();
  bytes.resize(start + blocks.size() * sizeof(BlockId));
  char* out = &bytes[start];
  for (BlockId block : blocks) {
    store(block, out);
    out += sizeof block;
  }
}

std::string_view Reader::take(uint64_t count) {
  expect(count <= left_.size(), "a message is cut off");
  const std::string_view taken = left_.substr(0, count);
  left_.remove_prefix(count);
  return taken;
}

void Reader::operator()(uint64_t& value) { value = load<uint64_t>(take(sizeof value).data()); }

void Reader::operator()(std::span<uint8_t> fixed) {
  const std::string_view taken = take(fixed.size());
  std::copy(taken.begin(), taken.end(), fixed.begin());
}

void Reader::operator()(std::string& printable) {
  uint64_t length = 0;
  (*this)(length);
  expect(length <= kMaxTextBytes, "a text of ", length, " bytes is too long");
  printable = take(length);
  // It will end up in terminals and logs.
  std::replace_if(
      printable.begin(), printable.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
}

void Reader::operator()(BlockList& blocks) {
  uint64_t count = 0;
  (*this)(count);
  expect(count <= kMaxBlocks, "a list of ", count, " blocks exceeds the limit of ", kMaxBlocks);
  const char* in = take(count * sizeof(BlockId)).data();
  blocks.resize(count);
  for (BlockId& block : blocks) {
    block = load<BlockId>(in);
    in += sizeof block;
  }
}

void Reader::finish() const {
  expect(left_.empty(), "a message has ", left_.size(), " bytes too many");
}

Blocks Blocks::of(const Stripe& stripe) {
  Blocks blocks{stripe.list_size, stripe.first, stripe.count, {}};
  if (stripe.count >= stripe.list_size) {
    blocks.ids.assign(stripe.ids.begin(), stripe.ids.end());
    return blocks;
  }
  for (Stripe left = stripe; left.count > 0;) {
    const std::span<const BlockId> run = left.first_run();
    blocks.ids.insert(blocks.ids.end(), run.begin(), run.end());
    left = left.slice(run.size(), UINT64_MAX);
  }
  return blocks;
}

Stripe Blocks::checked(const Geometry& geometry, const BlockSet& armed) const {
  expect(list_size >= 1 && list_size <= kMaxBlocks, "a list of ", list_size,
         " blocks is not allowed");
  const uint64_t all = list_size * geometry.num_layers;
  expect(count >= 1 && first < all && count <= all - first, count, " blocks from position ", first,
         " lie outside a transfer of ", all);
  expect(count <= kMaxBytes / geometry.block_bytes, count, " blocks exceed the limit of ",
         kMaxBytes, " bytes");
  expect(ids.size() == std::min(count, list_size), ids.size(), " block ids came in place of ",
         std::min(count, list_size));
  const std::optional<BlockId> absent = armed.first_absent(ids);
  expect(!absent, "block ", absent.value_or(0), " is not armed");
  return {ids, list_size, first, count, count < list_size ? first : 0};
}

}  // namespace raiden::wire
