// TCP sockets. They block, but never for more than a wait slice, so that every loop around a
// system call can look at its deadline.
#pragma once

#include <sys/uio.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "deadline.h"
#include "descriptor.h"
#include "error.h"
#include "options.h"

namespace raiden {

// The peer closed the connection or reset it, or the network lost it.
class Disconnected : public TransferError {
 public:
  using TransferError::TransferError;
};

// Throws unless this process may use the algorithm.
void check_congestion_control(const std::string& name);

// Drops the first `nbytes` from a list of buffers.
void advance(std::span<iovec>& buffers, size_t nbytes);

// Messages of the errors thrown here do not name the peer; callers add `peer()`.
class Socket {
 public:
  Socket(Descriptor connected, std::string peer);
  static Socket connect(const Link& link, const TransportOptions& options,
                        const Deadline& deadline);

  // These move all of `buffers`, which they use up. `more` holds back a last, partial packet.
  void send(std::span<iovec> buffers, const Deadline& deadline, bool more = false);
  void receive(std::span<iovec> buffers, const Deadline& deadline);
  void send_from_pipe(int pipe, size_t nbytes, const Deadline& deadline, bool more);
  // At least one byte. With `spin`, it polls for a moment before it sleeps.
  size_t receive_some(std::span<char> buffer, const Deadline& deadline, bool spin);

  // Waits for the next byte for as long as the peer lives. False: the peer has closed.
  bool await_data(bool spin);
  // Whether nothing has come, not even the end of the stream.
  bool quiet() const;

  // Wakes the thread that uses the socket. Only this may be called from another thread.
  void shut_down();
  // Drops what the kernel has not yet sent, and with it its references to our memory.
  void reset();

  const std::string& peer() const { return peer_; }
  std::string local_address() const;
  std::string congestion_control() const;

 private:
  ssize_t read_ahead(bool spin);
  size_t take_unread(std::span<char> buffer);

  Descriptor fd_;
  std::string peer_;
  // A frame's header is read with what follows it, so that a small frame takes one system call.
  std::vector<char> ahead_;
  std::span<char> unread_;
};

class ListeningSocket {
 public:
  ListeningSocket(const Listen& listen, const TransportOptions& options);

  // Waits for one slice at most.
  std::optional<Socket> accept();
  void shut_down();
  const std::string& endpoint() const { return endpoint_; }

 private:
  Descriptor fd_;
  std::string endpoint_;
};

}  // namespace raiden
