#include "listener.h"

#include "bounds.h"
#include "worker.h"

namespace raiden {
namespace {

constexpr size_t kMaxSessions = 4 * kMaxStreams;
constexpr size_t kMaxStrangers = 64;

}  // namespace

Listener::Listener(const std::vector<Listen>& listen, Identity identity, TransportOptions options,
                   Serve serve)
    : identity_(std::move(identity)), options_(std::move(options)), serve_(std::move(serve)) {
  options_.check();
  for (const Listen& address : listen) {
    endpoints_.push_back(sockets_.emplace_back(address, options_).endpoint());
  }
  try {
    for (size_t i = 0; i < listen.size(); ++i) {
      acceptors_.push_back(start_thread(
          [this, i, node = listen[i].numa_node] { accept_connections(sockets_[i], node); }));
    }
  } catch (const std::exception&) {
    close();
    throw;
  }
}

void Listener::close() {
  const std::lock_guard only_closer(close_mutex_);
  closing_.cancel();
  for (ListeningSocket& socket : sockets_) socket.shut_down();
  for (std::thread& acceptor : acceptors_) acceptor.join();
  acceptors_.clear();
  sockets_.clear();

  std::list<Session> ending;
  {
    const std::lock_guard lock(mutex_);
    ending.swap(sessions_);
    for (Session& session : ending) {
      if (session.connection) session.connection->socket().shut_down();
    }
  }
  for (Session& session : ending) session.thread.join();
}

std::string Listener::last_error() const {
  const std::lock_guard lock(mutex_);
  return last_error_;
}

void Listener::record_error(const std::string& where, const std::exception& error) {
  const std::lock_guard lock(mutex_);
  if (!closing_.cancelled()) last_error_ = text(where, ": ", error.what());
}

void Listener::accept_connections(ListeningSocket& socket, int numa_node) {
  bind_this_thread(numa_node);  // The sessions' threads inherit it.
  while (!closing_.cancelled()) {
    try {
      std::optional<Socket> accepted = socket.accept();
      reap();
      if (accepted) admit(std::move(*accepted), numa_node);
    } catch (const std::exception& error) {
      if (closing_.cancelled()) return;
      record_error(socket.endpoint(), error);
      std::this_thread::sleep_for(kWaitSlice);  // Out of descriptors or threads, for now.
      reap();
    }
  }
}

void Listener::admit(Socket socket, int numa_node) {
  const std::lock_guard lock(mutex_);
  // The oldest stranger makes room, so silent connections cannot lock a real client out.
  const auto is_stranger = [](const Session& session) { return session.stranger; };
  if (static_cast<size_t>(std::count_if(sessions_.begin(), sessions_.end(), is_stranger)) >=
      kMaxStrangers) {
    Session& oldest = *std::find_if(sessions_.begin(), sessions_.end(), is_stranger);
    oldest.stranger = false;
    oldest.connection->socket().shut_down();
  }
  if (sessions_.size() >= kMaxSessions) {
    throw TransferError(text("more than ", kMaxSessions, " connections"));
  }
  std::list<Session> fresh(1);
  Session& session = fresh.front();
  session.connection.emplace(std::move(socket), options_);
  session.thread = start_thread([this, &session, numa_node] { run_session(session, numa_node); });
  sessions_.splice(sessions_.end(), fresh);
}

void Listener::run_session(Session& session, int numa_node) {
  Connection& connection = *session.connection;
  try {
    const Deadline deadline(std::min(kPatienceSeconds, options_.timeout_s));
    const PeerInfo client = greet_client(connection, identity_, deadline);
    {
      const std::lock_guard lock(mutex_);
      session.stranger = false;
    }
    serve_(connection, client, numa_node);
  } catch (const std::exception& error) {
    record_error(connection.socket().peer(), error);
    connection.abandon(error);
  }
  const std::lock_guard lock(mutex_);
  session.stranger = false;
  session.connection.reset();
}

void Listener::reap() {
  const std::lock_guard lock(mutex_);
  sessions_.remove_if([](Session& session) {
    if (session.connection) return false;
    session.thread.join();
    return true;
  });
}

}  // namespace raiden
