// The wire format. A frame is a fixed header, a message, and sometimes a payload of blocks.
// Integers are little-endian and of fixed width. Nothing here touches a socket.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "block_cache.h"
#include "error.h"
#include "hmac.h"

namespace raiden::wire {

inline constexpr uint16_t kVersion = 1;
inline constexpr size_t kHeaderBytes = 24;
inline constexpr size_t kMaxTextBytes = 1000;

// The peer sent something that the protocol does not allow.
class Violation : public TransferError {
 public:
  using TransferError::TransferError;
};

enum class Type : uint16_t {
  kHello = 1,
  kChallenge,
  kProof,
  kWelcome,
  kRefusal,
  kPush,
  kPull,
  kRead,
  kData,
  kSent,
  kReceived,
  kNote,
};

// On the wire: "RDNP", version (2 bytes), type (2), message_bytes (8), payload_bytes (8).
struct Header {
  Type type;
  uint64_t message_bytes;
  uint64_t payload_bytes;
};

std::string encode_header(const Header& header);
Header decode_header(std::string_view bytes);
// Checks as much of the magic and version as `bytes` holds, to refuse a stranger at once.
void check_header_start(std::string_view bytes);

// The coders of a message's fields. Each message lists its fields once, for both.
class Writer {
 public:
  void operator()(uint64_t value);
  void operator()(std::span<const uint8_t> fixed);
  void operator()(const std::string& printable);
  void operator()(const BlockList& blocks);
  std::string bytes;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : left_(bytes) {}
  void operator()(uint64_t& value);
  void operator()(std::span<uint8_t> fixed);
  void operator()(std::string& printable);
  void operator()(BlockList& blocks);
  void finish() const;

 private:
  std::string_view take(uint64_t count);
  std::string_view left_;
};

template <class... Fields>
void code(auto& coder, Fields&... fields) {
  (coder(fields), ...);
}

// The handshake: Hello, Challenge, Proof, Welcome.

using Nonce = std::array<uint8_t, 16>;

struct Hello {
  static constexpr Type kType = Type::kHello;
  std::string service;
  Nonce nonce;
  void fields(auto& coder) { code(coder, service, nonce); }
};

struct Challenge {
  static constexpr Type kType = Type::kChallenge;
  Nonce nonce;
  void fields(auto& coder) { code(coder, nonce); }
};

template <Type type>
struct Credentials {
  static constexpr Type kType = type;
  Digest digest;
  Geometry geometry;
  uint64_t slot_blocks;
  std::string congestion_control;
  void fields(auto& coder) {
    code(coder, digest, geometry.num_layers, geometry.num_blocks, geometry.block_bytes, slot_blocks,
         congestion_control);
  }
};
using Proof = Credentials<Type::kProof>;
using Welcome = Credentials<Type::kWelcome>;

// May come in place of any frame, and is the last one.
struct Refusal {
  static constexpr Type kType = Type::kRefusal;
  std::string reason;
  void fields(auto& coder) { code(coder, reason); }
};

// A stripe that owns its ids. One shorter than the list carries only the ids that it uses.
struct Blocks {
  uint64_t list_size;
  uint64_t first;
  uint64_t count;
  BlockList ids;

  static Blocks of(const Stripe& stripe);
  // Throws a Violation unless the stripe lies within the cache and its armed blocks.
  Stripe checked(const Geometry& geometry, const BlockSet& armed) const;
  void fields(auto& coder) { code(coder, list_size, first, count, ids); }
};

// Carries the blocks as its payload, and is answered by Received.
struct Push : Blocks {
  static constexpr Type kType = Type::kPush;
};

// Answered by Data; if that is `zero_copy`, then Sent and Received follow.
struct Pull : Blocks {
  static constexpr Type kType = Type::kPull;
};

// One stream's share of a registered read. Answered by a Data for each slot, and by Sent.
// Received ends it.
struct Read {
  static constexpr Type kType = Type::kRead;
  uint64_t uuid;
  uint64_t reader;  // Random, and the same on all streams of one read.
  uint64_t stream;
  uint64_t streams;
  Blocks blocks;
  void fields(auto& coder) {
    code(coder, uuid, reader, stream, streams);
    blocks.fields(coder);
  }
};

struct Data {
  static constexpr Type kType = Type::kData;
  uint64_t zero_copy;
  void fields(auto& coder) { code(coder, zero_copy); }
};

struct Sent {
  static constexpr Type kType = Type::kSent;
  uint64_t spliced;
  uint64_t d2h_busy_ns;
  void fields(auto& coder) { code(coder, spliced, d2h_busy_ns); }
};

struct Received {
  static constexpr Type kType = Type::kReceived;
  uint64_t payload_bytes;
  void fields(auto& coder) { code(coder, payload_bytes); }
};

// A line of text, for programs that steer a transfer over a connection of their own.
struct Note {
  static constexpr Type kType = Type::kNote;
  std::string text;
  void fields(auto& coder) { code(coder, text); }
};

// The header and the message.
template <class Message>
std::string encode(Message message, uint64_t payload_bytes = 0) {
  Writer writer;
  message.fields(writer);
  return encode_header({Message::kType, writer.bytes.size(), payload_bytes}) + writer.bytes;
}

template <class Message>
Message decode(std::string_view bytes) {
  Message message{};
  Reader reader(bytes);
  message.fields(reader);
  reader.finish();
  return message;
}

}  // namespace raiden::wire
