#include "socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "signal_block.h"

namespace raiden {
namespace {

// Long enough to bridge the pause between two rounds of a benchmark.
constexpr std::chrono::milliseconds kSpinTime{10};
// A block of 4 KiB fits, with its frame. Of a larger payload, this much is copied twice.
constexpr size_t kReadAheadBytes = 8192;

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

void check_call(long result, const std::string& action) {
  if (result < 0) throw TransferError(text("cannot ", action, ": ", errno_text(errno)));
}

template <class Value>
void set_option(const Descriptor& fd, int level, int name, const Value& value) {
  check_call(setsockopt(fd.get(), level, name, &value, sizeof value), "set a socket option");
}

int set_text_option(const Descriptor& fd, int level, int name, const std::string& value) {
  return setsockopt(fd.get(), level, name, value.data(), static_cast<socklen_t>(value.size()));
}

Addresses resolve(const Endpoint& endpoint, int family = AF_UNSPEC) {
  addrinfo hints{};
  hints.ai_family = family;
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (int code = getaddrinfo(endpoint.host.c_str(), text(endpoint.port).c_str(), &hints, &found)) {
    throw TransferError(text("cannot resolve ", endpoint.host, ": ", gai_strerror(code)));
  }
  return {found, freeaddrinfo};
}

Endpoint endpoint_of(const sockaddr_storage& address, socklen_t length) {
  char host[NI_MAXHOST] = "?";
  char port[NI_MAXSERV] = "0";
  getnameinfo(reinterpret_cast<const sockaddr*>(&address), length, host, sizeof host, port,
              sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  return {host, std::stoi(port)};
}

Endpoint local_endpoint(const Descriptor& fd) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  check_call(getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address), &length),
             "read a socket's address");
  return endpoint_of(address, length);
}

// Waits for an event, for one slice at most if not `forever`.
bool poll_for(const Descriptor& fd, short events, bool forever = false) {
  pollfd wanted{fd.get(), events, 0};
  return poll(&wanted, 1, forever ? -1 : static_cast<int>(kWaitSlice.count())) > 0;
}

void check_deadline(const Deadline& deadline, const char* activity) {
  check_interrupt();
  if (deadline.cancelled()) throw TransferError(text("cancelled while ", activity));
  if (deadline.expired()) {
    throw TransferError(text("timed out after ", deadline.timeout_s(), " s while ", activity));
  }
}

// The bytes that a call moved; 0 if it only ran out of its slice.
size_t bytes_moved(ssize_t result, const char* activity) {
  if (result > 0) return static_cast<size_t>(result);
  if (result == 0) throw Disconnected(text("the peer closed the connection while ", activity));
  if (errno == EAGAIN || errno == EINTR) return 0;
  throw Disconnected(text("the connection failed while ", activity, ": ", errno_text(errno)));
}

// The congestion control is set before the first packet: a later change keeps the old pacing.
Descriptor open_tcp(int family, const TransportOptions& options) {
  Descriptor fd(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  check_call(fd.get(), "open a socket");
  if (!options.congestion_control.empty()) {
    check_call(set_text_option(fd, IPPROTO_TCP, TCP_CONGESTION, options.congestion_control),
               "use the congestion control " + options.congestion_control);
  }
  set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  // An idle connection whose peer's host has vanished ends after about a minute.
  set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 3);
  return fd;
}

Descriptor connect_to(const addrinfo& remote, const Link& link, const TransportOptions& options,
                      const Deadline& deadline) {
  Descriptor fd = open_tcp(remote.ai_family, options);
  if (!link.interface.empty()) {
    check_call(set_text_option(fd, SOL_SOCKET, SO_BINDTODEVICE, link.interface),
               "use the interface " + link.interface);
  }
  if (!link.local_address.empty()) {
    const Addresses local = resolve({link.local_address, 0}, remote.ai_family);
    check_call(bind(fd.get(), local->ai_addr, local->ai_addrlen),
               "use the local address " + link.local_address);
  }
  int code = connect(fd.get(), remote.ai_addr, remote.ai_addrlen) == 0 ? 0 : errno;
  if (code == EINPROGRESS) {
    while (!poll_for(fd, POLLOUT)) check_deadline(deadline, "connecting");
    socklen_t length = sizeof code;
    check_call(getsockopt(fd.get(), SOL_SOCKET, SO_ERROR, &code, &length), "connect");
  }
  if (code != 0) throw Disconnected("cannot connect: " + errno_text(code));
  return fd;
}

}  // namespace

void check_congestion_control(const std::string& name) {
  const Descriptor fd = open_tcp(AF_INET, {});
  if (set_text_option(fd, IPPROTO_TCP, TCP_CONGESTION, name) == 0) return;
  const std::string cause = errno == ENOENT ? "the kernel lacks it" : errno_text(errno);
  const std::string allowed = read_system_file("/proc/sys/net/ipv4/tcp_allowed_congestion_control");
  require(false, "cannot use the congestion control '", name, "': ", cause,
          "; every user may use: ", allowed.substr(0, allowed.find('\n')));
}

void advance(std::span<iovec>& buffers, size_t nbytes) {
  while (!buffers.empty() && nbytes >= buffers.front().iov_len) {
    nbytes -= buffers.front().iov_len;
    buffers = buffers.subspan(1);
  }
  if (buffers.empty()) return;
  buffers.front() = {static_cast<char*>(buffers.front().iov_base) + nbytes,
                     buffers.front().iov_len - nbytes};
}

Socket::Socket(Descriptor connected, std::string peer)
    : fd_(std::move(connected)), peer_(std::move(peer)), ahead_(kReadAheadBytes) {
  check_call(fcntl(fd_.get(), F_SETFL, 0), "make a socket blocking");
  const timeval slice{0, std::chrono::microseconds(kWaitSlice).count()};
  set_option(fd_, SOL_SOCKET, SO_RCVTIMEO, slice);
  set_option(fd_, SOL_SOCKET, SO_SNDTIMEO, slice);
}

Socket Socket::connect(const Link& link, const TransportOptions& options,
                       const Deadline& deadline) {
  const Addresses addresses = resolve(Endpoint::parse(link.remote));
  for (const addrinfo* address = addresses.get();; address = address->ai_next) {
    try {
      return Socket(connect_to(*address, link, options, deadline), link.remote);
    } catch (const TransferError&) {
      if (!address->ai_next) throw;
    }
  }
}

void Socket::send(std::span<iovec> buffers, const Deadline& deadline, bool more) {
  while (!buffers.empty()) {
    check_deadline(deadline, "sending");
    msghdr message{};
    message.msg_iov = buffers.data();
    message.msg_iovlen = buffers.size();
    const ssize_t result = sendmsg(fd_.get(), &message, MSG_NOSIGNAL | (more ? MSG_MORE : 0));
    advance(buffers, bytes_moved(result, "sending"));
  }
}

void Socket::receive(std::span<iovec> buffers, const Deadline& deadline) {
  while (!buffers.empty() && !unread_.empty()) {
    advance(buffers, take_unread({static_cast<char*>(buffers[0].iov_base), buffers[0].iov_len}));
  }
  while (!buffers.empty()) {
    check_deadline(deadline, "receiving");
    msghdr message{};
    message.msg_iov = buffers.data();
    message.msg_iovlen = buffers.size();
    advance(buffers, bytes_moved(recvmsg(fd_.get(), &message, MSG_WAITALL), "receiving"));
  }
}

void Socket::send_from_pipe(int pipe, size_t nbytes, const Deadline& deadline, bool more) {
  // splice has no MSG_NOSIGNAL, so SIGPIPE is held back and taken off the thread.
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  const SignalBlock held(broken_pipe);
  while (nbytes > 0) {
    check_deadline(deadline, "sending");
    const ssize_t result =
        splice(pipe, nullptr, fd_.get(), nullptr, nbytes, more ? SPLICE_F_MORE : 0);
    if (result != static_cast<ssize_t>(nbytes)) {  // Even a partial success may have raised it.
      const int code = errno;
      const timespec no_wait{};
      sigtimedwait(&broken_pipe, nullptr, &no_wait);
      errno = code;
    }
    nbytes -= bytes_moved(result, "sending");
  }
}

ssize_t Socket::read_ahead(bool spin) {
  if (spin) {
    // Polling takes no lock, unlike receiving, so it does not hold up the packet it waits for.
    // Yielding lets the peer run if it shares this core.
    for (const auto until = Clock::now() + kSpinTime; quiet() && Clock::now() < until;) {
      sched_yield();
    }
  }
  const ssize_t result = recv(fd_.get(), ahead_.data(), ahead_.size(), 0);
  if (result > 0) unread_ = {ahead_.data(), static_cast<size_t>(result)};
  return result;
}

size_t Socket::take_unread(std::span<char> buffer) {
  const size_t taken = std::min(buffer.size(), unread_.size());
  std::copy_n(unread_.data(), taken, buffer.data());
  unread_ = unread_.subspan(taken);
  return taken;
}

size_t Socket::receive_some(std::span<char> buffer, const Deadline& deadline, bool spin) {
  for (; unread_.empty(); spin = false) {
    check_deadline(deadline, "waiting for a frame");
    bytes_moved(read_ahead(spin), "waiting for a frame");
  }
  return take_unread(buffer);
}

bool Socket::await_data(bool spin) {
  for (; unread_.empty(); spin = false) {
    const ssize_t result = read_ahead(spin);
    if (result == 0) return false;
    // Keep-alive probes and shut_down() end it.
    if (bytes_moved(result, "idle") == 0) poll_for(fd_, POLLIN, /*forever=*/true);
  }
  return true;
}

bool Socket::quiet() const {
  pollfd wanted{fd_.get(), POLLIN, 0};
  return unread_.empty() && poll(&wanted, 1, 0) == 0;
}

void Socket::shut_down() { shutdown(fd_.get(), SHUT_RDWR); }

void Socket::reset() {
  // Connecting to no address aborts at once. Where that is not supported, closing will.
  const linger abort_on_close{1, 0};
  setsockopt(fd_.get(), SOL_SOCKET, SO_LINGER, &abort_on_close, sizeof abort_on_close);
  const sockaddr nowhere{AF_UNSPEC, {}};
  static_cast<void>(::connect(fd_.get(), &nowhere, sizeof nowhere));
}

std::string Socket::local_address() const { return local_endpoint(fd_).host; }

std::string Socket::congestion_control() const {
  char name[32] = {};
  socklen_t length = sizeof name - 1;
  return getsockopt(fd_.get(), IPPROTO_TCP, TCP_CONGESTION, name, &length) == 0 ? name : "unknown";
}

ListeningSocket::ListeningSocket(const Listen& listen, const TransportOptions& options) {
  listen.check();
  const Endpoint wanted{listen.address, listen.port};
  const std::string action = "listen on " + wanted.str();
  const Addresses address = resolve(wanted);
  fd_ = open_tcp(address->ai_family, options);  // Accepted sockets inherit its options.
  set_option(fd_, SOL_SOCKET, SO_REUSEADDR, 1);
  check_call(bind(fd_.get(), address->ai_addr, address->ai_addrlen), action);
  check_call(::listen(fd_.get(), SOMAXCONN), action);
  endpoint_ = local_endpoint(fd_).str();
}

std::optional<Socket> ListeningSocket::accept() {
  if (!poll_for(fd_, POLLIN)) return std::nullopt;
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  Descriptor fd(accept4(fd_.get(), reinterpret_cast<sockaddr*>(&address), &length, SOCK_CLOEXEC));
  if (!fd && (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR)) return std::nullopt;
  check_call(fd.get(), "accept a connection");
  return Socket(std::move(fd), endpoint_of(address, length).str());
}

void ListeningSocket::shut_down() { shutdown(fd_.get(), SHUT_RDWR); }

}  // namespace raiden
