#include "streams.h"

#include <optional>

#include "bounds.h"

namespace raiden {
namespace {

// Less than this is sent sooner than another thread wakes up.
constexpr uint64_t kMinShareBytes = 128 * kKiB;

}  // namespace

void Streams::check(const std::vector<Link>& links, uint64_t parallelism) {
  require(!links.empty(), "at least one link is needed");
  require(parallelism >= 1, "parallelism must be at least 1");
  require(parallelism <= kMaxStreams / links.size(), "parallelism ", parallelism, " on ",
          links.size(), " link(s) exceeds the limit of ", kMaxStreams, " streams");
  for (const Link& link : links) link.check();
}

Streams::Streams(const std::vector<Link>& links, uint64_t parallelism, const Identity& identity,
                 const TransportOptions& options, const Deadline& deadline)
    : parallelism_(parallelism) {
  check(links, parallelism);
  for (const Link& link : links) {
    try {
      for (size_t i = 0; i < parallelism; ++i) {
        streams_.push_back(std::make_unique<Stream>(Socket::connect(link, options, deadline),
                                                    options, link.numa_node));
        server_ = greet_server(streams_.back()->connection, identity, deadline);
      }
    } catch (const TransferError& error) {
      throw TransferError(text(link.remote, ": ", error.what()));
    }
  }
}

std::vector<Share> Streams::plan(uint64_t num_blocks, uint64_t block_bytes) const {
  if (num_blocks == 0) return {};
  require(num_blocks <= kMaxBytes / block_bytes, "a transfer moves at most ", kMaxBytes, " bytes");
  const size_t useful =
      std::clamp<uint64_t>(num_blocks * block_bytes / kMinShareBytes, 1, num_blocks);
  const size_t links = std::min(useful, streams_.size() / parallelism_);
  const size_t per_link = std::min(useful / links, parallelism_);
  std::vector<Share> shares;
  for (size_t link = 0; link < links; ++link) {
    for (size_t i = 0; i < per_link; ++i) {
      shares.push_back({link * parallelism_ + i, link, shares.size(), links * per_link});
    }
  }
  return shares;
}

void Streams::run(const std::vector<Share>& shares, const Deadline& deadline,
                  const Cancellation& stop, const Work& work) {
  // A stream that is only cancelled tells the peer what the first one to fail has met.
  std::mutex mutex;
  std::optional<TransferError> cause;
  const auto first_cause = [&](const std::exception& error) {
    const std::lock_guard lock(mutex);
    if (!cause) cause.emplace(error.what());
    return *cause;
  };
  TaskGroup group(&stop);
  const Deadline shared_deadline = deadline.with(group.cancellation());
  // The last to start is the first share, which this thread takes: a small transfer then wakes
  // no thread at all. But only a stream's own thread is sure to run on its node.
  for (auto share = shares.rbegin(); share != shares.rend(); ++share) {
    Stream& stream = *streams_[share->stream];
    const auto task = [&, &connection = stream.connection, &share = *share, shared_deadline] {
      try {
        work(connection, share, shared_deadline);
      } catch (const Interrupted& interrupt) {
        connection.abandon(first_cause(interrupt));
        throw;
      } catch (const std::exception& error) {
        connection.abandon(first_cause(error));
        throw TransferError(text(connection.socket().peer(), ": ", error.what()));
      }
    };
    if (share->index == 0 && !stream.worker.numa_bound()) {
      group.run_here(task);
    } else {
      group.run_on(stream.worker, task);
    }
  }
  group.finish();
}

bool Streams::open() const {
  return std::all_of(streams_.begin(), streams_.end(),
                     [](const auto& stream) { return stream->connection.socket().quiet(); });
}

bool Streams::numa_bound() const {
  bool named = false;
  for (const auto& stream : streams_) {
    if (stream->numa_node == kAnyNode) continue;
    if (!stream->worker.numa_bound()) return false;
    named = true;
  }
  return named;
}

}  // namespace raiden
