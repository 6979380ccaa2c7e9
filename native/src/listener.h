#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "handshake.h"

namespace raiden {

// Accepts connections, and serves each one that passes the handshake on a thread of its own.
class Listener {
 public:
  // Runs on the connection's thread until the peer closes. An exception refuses the peer.
  using Serve = std::function<void(Connection&, const PeerInfo&, int numa_node)>;

  Listener(const std::vector<Listen>& listen, Identity identity, TransportOptions options,
           Serve serve);
  ~Listener() { close(); }

  // Ends all connections, and returns when their threads have ended.
  void close();
  const std::vector<std::string>& endpoints() const { return endpoints_; }
  std::string last_error() const;

 private:
  struct Session {
    std::optional<Connection> connection;  // Dropped by its own thread, as its last act.
    bool stranger = true;                  // Until it passes the handshake or is turned away.
    std::thread thread;
  };

  void accept_connections(ListeningSocket& socket, int numa_node);
  void admit(Socket socket, int numa_node);
  void run_session(Session& session, int numa_node);
  void reap();
  void record_error(const std::string& where, const std::exception& error);

  const Identity identity_;
  const TransportOptions options_;
  const Serve serve_;
  std::vector<std::string> endpoints_;
  Cancellation closing_;

  std::mutex close_mutex_;  // Guards the next two.
  std::vector<ListeningSocket> sockets_;
  std::vector<std::thread> acceptors_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::list<Session> sessions_;
  std::string last_error_;
};

}  // namespace raiden
