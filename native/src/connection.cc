#include "connection.h"

#include <climits>

#include "bounds.h"

namespace raiden {
namespace {

// The bytes of one system call.
constexpr size_t kBatchBytes = 1 * kMiB;

// Below these, lending pages costs more than copying them.
constexpr uint64_t kMinSplicedPayloadBytes = 128 * kKiB;
constexpr uint64_t kMinSplicedPieceBytes = 4 * kKiB;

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
size_t Connection::fill_batch(SpanCursor& cursor) {
  size_t nbytes = 0;
  while (nbytes < kBatchBytes && batch_.size() < IOV_MAX) {
    const std::span<std::byte> span = cursor.next(kBatchBytes - nbytes);
    if (span.empty()) break;
    batch_.push_back({span.data(), span.size()});
    nbytes += span.size();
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
    left -= fill_batch(cursor);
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
  for (batch_.clear(); fill_batch(cursor) > 0; batch_.clear()) {
    // Here the page walks of scattered blocks overlap; the kernel's copy would wait for each.
    for (const iovec& buffer : batch_) __builtin_prefetch(buffer.iov_base);
    socket_.receive(batch_, deadline);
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
