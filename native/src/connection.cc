#include "connection.h"

#include <climits>
#include <cstring>

#include "bounds.h"

namespace raiden {
namespace {

// The bytes of one system call.
constexpr size_t kBatchBytes = 1 * kMiB;

// Below these, lending pages costs more than copying them.
constexpr uint64_t kMinSplicedPayloadBytes = 128 * kKiB;
constexpr uint64_t kMinSplicedPieceBytes = 4 * kKiB;

// The kernel takes longer over a smaller span than copying it through a packet does. The packet
// stays in the core's own cache. It is reused, so it must never be spliced.
constexpr size_t kPackedBelowBytes = 2 * kKiB;
constexpr size_t kPacketBytes = 256 * kKiB;
static_assert(kPackedBelowBytes <= kMinSplicedPieceBytes);

// How many spans ahead a gather or a scatter fetches.
constexpr size_t kFetchAhead = 8;

bool has_small_pieces(const BlockView& view) {
  return view.cache.smallest_piece_bytes() < kPackedBelowBytes;
}

void copy_packed(const std::vector<std::span<std::byte>>& spans, std::byte* packet, bool gather) {
  for (size_t i = 0; i < spans.size(); packet += spans[i++].size()) {
    if (i + kFetchAhead < spans.size()) {
      const std::span<std::byte> later = spans[i + kFetchAhead];
      for (size_t at = 0; at < later.size(); at += 64) __builtin_prefetch(later.data() + at);
    }
    std::byte* const span = spans[i].data();
    std::memcpy(gather ? packet : span, gather ? span : packet, spans[i].size());
  }
}

constexpr double kLastWordSeconds = 0.1;

}  // namespace

Connection::Connection(Socket socket, const TransportOptions& options)
    : socket_(std::move(socket)),
      timeout_s_(options.timeout_s),
      busy_poll_(options.busy_poll),
      zero_copy_(options.zero_copy) {}

bool Connection::should_splice(const BlockView& payload) {
  if (!zero_copy_ || payload.nbytes() < kMinSplicedPayloadBytes ||
      payload.cache.smallest_piece_bytes() < kMinSplicedPieceBytes) {
    return false;
  }
  if (!pipe_) pipe_.emplace();
  return pipe_->usable();
}

// Adds the cursor's next spans to the batch, and returns their bytes.
size_t Connection::fill_batch(SpanCursor& cursor, bool pack) {
  size_t nbytes = 0, packed_bytes = 0;
  packed_.clear();
  if (pack) packet_.resize(kPacketBytes + kPackedBelowBytes);
  for (bool in_packet = false;
       nbytes < kBatchBytes && batch_.size() < IOV_MAX && packed_bytes < kPacketBytes;) {
    const std::span<std::byte> span = cursor.next(kBatchBytes - nbytes);
    if (span.empty()) break;
    nbytes += span.size();
    if (!pack || span.size() >= kPackedBelowBytes) {
      batch_.push_back({span.data(), span.size()});
      in_packet = false;
      continue;
    }
    if (!in_packet) batch_.push_back({packet_.data() + packed_bytes, 0});
    in_packet = true;
    batch_.back().iov_len += span.size();
    packed_bytes += span.size();
    packed_.push_back(span);
  }
  return nbytes;
}

bool Connection::send_frame(std::string start, const BlockView* payload, const Deadline& deadline,
                            bool zero_copy) {
  frame_unfinished_ = true;
  batch_.assign({{start.data(), start.size()}});
  bool spliced = false;
  try {
    if (payload) {
      spliced = send_payload(*payload, deadline, zero_copy);
    } else {
      socket_.send(batch_, deadline);
    }
  } catch (const Disconnected&) {
    // A peer that refuses closes without reading on. Its reason says more than our error.
    try {
      receive_header(Deadline(kLastWordSeconds));
    } catch (const Refused&) {
      throw;
    } catch (const TransferError&) {
    }
    throw;
  }
  frame_unfinished_ = false;
  return spliced;
}

// The batch already holds the frame's start, so that a small frame takes one system call.
bool Connection::send_payload(const BlockView& payload, const Deadline& deadline, bool zero_copy) {
  if (zero_copy) {
    socket_.send(batch_, deadline, /*more=*/true);
    batch_.clear();
    memory_lent_ = true;
  }
  SpanCursor cursor(payload);
  for (uint64_t left = payload.nbytes(); left > 0; batch_.clear()) {
    left -= fill_batch(cursor, has_small_pieces(payload));
    copy_packed(packed_, packet_.data(), /*gather=*/true);
    std::span<iovec> unsent = batch_;
    if (zero_copy) unsent = pipe_->send(socket_, unsent, deadline, left > 0);
    socket_.send(unsent, deadline, left > 0);
  }
  return zero_copy && pipe_->usable();
}

wire::Header Connection::receive_header(const Deadline& deadline) {
  char bytes[wire::kHeaderBytes];
  for (size_t got = 0; got < sizeof bytes;) {
    got += socket_.receive_some({bytes + got, sizeof bytes - got}, deadline, busy_poll_);
    wire::check_header_start({bytes, got});
  }
  const wire::Header header = wire::decode_header({bytes, sizeof bytes});
  if (header.type == wire::Type::kRefusal) {
    throw Refused("refused: " + receive<wire::Refusal>(header, deadline).reason);
  }
  return header;
}

std::optional<wire::Header> Connection::await_request() {
  if (!socket_.await_data(busy_poll_)) return std::nullopt;
  return receive_header(Deadline(std::min(kPatienceSeconds, timeout_s_)));
}

std::string Connection::receive_message(const wire::Header& header, wire::Type expected,
                                        const Deadline& deadline) {
  // This comes before the allocation, so that a stranger cannot announce a large message.
  if (header.type != expected) {
    throw wire::Violation(text("got a frame of type ", static_cast<int>(header.type),
                               " in place of type ", static_cast<int>(expected)));
  }
  std::string bytes(header.message_bytes, '\0');
  iovec buffer{bytes.data(), bytes.size()};
  if (!bytes.empty()) socket_.receive({&buffer, 1}, deadline);
  return bytes;
}

void Connection::receive_payload(const wire::Header& header, const BlockView& destination,
                                 const Deadline& deadline) {
  if (header.payload_bytes != destination.nbytes()) {
    throw wire::Violation(text("a payload of ", header.payload_bytes, " bytes came in place of ",
                               destination.nbytes()));
  }
  SpanCursor cursor(destination);
  for (batch_.clear(); fill_batch(cursor, has_small_pieces(destination)) > 0; batch_.clear()) {
    // Here the page walks of scattered blocks overlap; the kernel's copy would wait for each.
    for (const iovec& buffer : batch_) __builtin_prefetch(buffer.iov_base);
    socket_.receive(batch_, deadline);
    copy_packed(packed_, packet_.data(), /*gather=*/false);
  }
}

uint64_t Connection::await_receipt(uint64_t sent_bytes, const Deadline& deadline) {
  const uint64_t received_bytes = receive<wire::Received>(deadline).payload_bytes;
  if (received_bytes != sent_bytes) {
    throw wire::Violation(text("the peer counted ", received_bytes, " of ", sent_bytes, " bytes"));
  }
  memory_lent_ = false;
  return received_bytes;
}

void Connection::abandon(const std::exception& cause) {
  // Within an unfinished frame, the peer would take the refusal's bytes for payload.
  if (!frame_unfinished_) {
    const InterruptScope uninterrupted(nullptr);
    try {
      send(wire::Refusal{cause.what()}, Deadline(kLastWordSeconds));
    } catch (const TransferError&) {
    }
  }
  if (memory_lent_) socket_.reset();
  frame_unfinished_ = true;
  memory_lent_ = false;
}

}  // namespace raiden
