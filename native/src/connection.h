#pragma once

#include <optional>
#include <string>
#include <vector>

#include "block_cache.h"
#include "page_pipe.h"
#include "socket.h"
#include "wire.h"

namespace raiden {

// The peer sent a Refusal.
class Refused : public TransferError {
 public:
  using TransferError::TransferError;
};

// How long a stranger may stay silent, and a frame's header unfinished.
inline constexpr double kPatienceSeconds = 3;

// A socket that carries frames. One thread uses it at a time. After an exception it is good
// only for abandon().
class Connection {
 public:
  Connection(Socket socket, const TransportOptions& options);

  template <class Message>
  void send(Message message, const Deadline& deadline) {
    send_frame(wire::encode(std::move(message)), nullptr, deadline, false);
  }

  // Returns whether the whole payload was spliced. With `zero_copy`, it must stay unchanged
  // until the peer has sent Received, or until abandon().
  template <class Message>
  bool send(Message message, const BlockView& payload, const Deadline& deadline, bool zero_copy) {
    return send_frame(wire::encode(std::move(message), payload.nbytes()), &payload, deadline,
                      zero_copy);
  }

  // Whether sending this payload without a copy is possible, and worth it.
  bool should_splice(const BlockView& payload);

  wire::Header receive_header(const Deadline& deadline);
  // Waits for as long as the peer lives. Absent: it has closed the connection.
  std::optional<wire::Header> await_request();

  template <class Message>
  Message receive(const wire::Header& header, const Deadline& deadline) {
    return wire::decode<Message>(receive_message(header, Message::kType, deadline));
  }

  template <class Message>
  Message receive(const Deadline& deadline) {
    return receive<Message>(receive_header(deadline), deadline);
  }

  // The header must announce exactly the bytes of `destination`.
  void receive_payload(const wire::Header& header, const BlockView& destination,
                       const Deadline& deadline);
  // Waits for the peer's Received, checks it, and returns its count.
  uint64_t await_receipt(uint64_t sent_bytes, const Deadline& deadline);

  // Ends a failed connection: tells the peer why if it can, and takes back spliced memory.
  void abandon(const std::exception& cause);

  Socket& socket() { return socket_; }

 private:
  bool send_frame(std::string start, const BlockView* payload, const Deadline& deadline,
                  bool zero_copy);
  bool send_payload(const BlockView& payload, const Deadline& deadline, bool zero_copy);
  std::string receive_message(const wire::Header& header, wire::Type expected,
                              const Deadline& deadline);
  size_t fill_batch(SpanCursor& cursor, bool pack);

  Socket socket_;
  double timeout_s_;
  bool busy_poll_;
  bool zero_copy_;
  std::optional<PagePipe> pipe_;  // Made when it is first needed.
  std::vector<iovec> batch_;
  // The batch's small spans, for which it names their place in `packet_`.
  std::vector<std::span<std::byte>> packed_;
  std::vector<std::byte> packet_;
  bool frame_unfinished_ = false;
  bool memory_lent_ = false;
};

}  // namespace raiden
