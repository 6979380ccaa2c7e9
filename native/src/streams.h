#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "handshake.h"
#include "worker.h"

namespace raiden {

// One stream's part in a transfer.
struct Share {
  size_t stream;  // Among all streams.
  size_t link;
  size_t index;  // Among the `count` that this transfer uses.
  size_t count;
};

// A client's persistent connections to one server, each with its thread.
class Streams {
 public:
  using Work = std::function<void(Connection&, const Share&, const Deadline&)>;

  static void check(const std::vector<Link>& links, uint64_t parallelism);

  // Opens `parallelism` streams on each link. If one fails, so does the whole.
  Streams(const std::vector<Link>& links, uint64_t parallelism, const Identity& identity,
          const TransportOptions& options, const Deadline& deadline);

  // Cuts a transfer into consecutive shares, link after link. A small one uses fewer streams.
  std::vector<Share> plan(uint64_t num_blocks, uint64_t block_bytes) const;
  // Runs all shares at once. After an exception, which names the peer, the streams are useless.
  void run(const std::vector<Share>& shares, const Deadline& deadline, const Cancellation& stop,
           const Work& work);

  // False once the server has closed any of them.
  bool open() const;
  size_t size() const { return streams_.size(); }
  const PeerInfo& server() const { return server_; }
  bool numa_bound() const;

 private:
  struct Stream {
    Stream(Socket socket, const TransportOptions& options, int node)
        : connection(std::move(socket), options), numa_node(node), worker(node) {}
    Connection connection;
    int numa_node;
    Worker worker;
  };

  size_t parallelism_;
  std::vector<std::unique_ptr<Stream>> streams_;
  PeerInfo server_;
};

}  // namespace raiden
