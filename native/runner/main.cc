// h2h_benchmark_runner: the h2h benchmark as one executable, for hosts without Python.

#include <cstdio>
#include <cstdlib>
#include <random>

#include "block_client.h"
#include "block_server.h"
#include "control.h"
#include "pattern.h"
#include "report.h"

namespace raiden::runner {
namespace {

constexpr int kWarmUps = 3;
constexpr char kEnd[] = "end";  // In place of a round's seed.

enum ExitStatus { kVerified = 0, kBadUsage = 2, kFailed = 3 };

// What both sides set up alike.
struct Session {
  const Flags& flags;
  const TransportOptions& options;
  Control& control;
  std::vector<NicPair> links = {};
  std::vector<int> numa_nodes = {};  // This side's, one for each link.
  std::shared_ptr<BlockCache> cache = {};
  BlockPairs blocks = {};
};

// std::shuffle differs between standard libraries, and both hosts must get the same order.
BlockList block_order(const Flags& flags, uint64_t seed) {
  BlockList blocks = first_blocks(static_cast<uint64_t>(flags.num_blocks));
  std::mt19937_64 random(seed);
  for (size_t i = 1; flags.scatter && i < blocks.size(); ++i) {
    std::swap(blocks[i], blocks[random() % (i + 1)]);
  }
  return blocks;
}

void agree(Control& control, const char* flag, const std::string& ours) {
  const std::string theirs = control.swap(ours);
  require(ours == theirs, flag, " is ", ours, " here but ", theirs, " on the other side");
}

void set_up(Session& session, const Geometry& geometry, const std::vector<Nic>& named) {
  const Flags& flags = session.flags;
  agree(session.control, "--num_blocks", text(flags.num_blocks));
  agree(session.control, "--scatter", flags.scatter ? "on" : "off");

  NicOffer ours{find_nic(session.control.local_address()), named, !named.empty()};
  if (named.empty() && ours.control.name != "lo") {
    ours.data = discover_nics(/*prefer_v6=*/ours.control.address.find(':') != std::string::npos);
  }
  const NicOffer theirs = session.control.swap(ours);
  const bool sends = flags.role == "sender";
  session.links = sends ? pair_nics(ours, theirs) : pair_nics(theirs, ours);
  for (const NicPair& link : session.links) {
    session.numa_nodes.push_back(flags.numa_node != kAnyNode
                                     ? static_cast<int>(flags.numa_node)
                                     : (sends ? link.sender : link.receiver).numa_node);
  }
  session.cache = BlockCache::allocate(geometry, session.numa_nodes);
  session.blocks = {block_order(flags, 1), block_order(flags, 2)};
}

Outcome send(Session& session) {
  Control& control = session.control;
  std::vector<Link> links;
  for (size_t i = 0; i < session.links.size(); ++i) {
    const Nic& nic = session.links[i].sender;
    // With several NICs, routing alone might send every link through the same one.
    const bool pinned = session.links.size() > 1 && nic.name != "lo" &&
                        nic.address != session.links[i].receiver.address;
    links.push_back({control.hear(), nic.address, pinned ? nic.name : "", session.numa_nodes[i]});
  }
  BlockClient client(session.cache, links, static_cast<uint64_t>(session.flags.parallelism),
                     session.options);
  Outcome outcome{session.links,
                  {},
                  "",
                  text(session.flags.parallelism),
                  "",
                  client.server().congestion_control};
  for (int64_t round = -kWarmUps; round < session.flags.iterations && outcome.corruption.empty();
       ++round) {
    const uint64_t seed = random_word();
    control.say(text(seed));
    fill_pattern(*session.cache, seed);
    control.hear();  // The receiver has poisoned its cache.
    const TransferReport report = client.push(session.blocks);
    control.say(round < 0 ? "" : text(report.elapsed_ns));
    outcome.corruption = control.hear();
    outcome.send_path = report.send_path();
    if (round >= 0) outcome.samples_ns.push_back(report.elapsed_ns);
  }
  for (const std::string& note :
       {std::string(kEnd), outcome.parallelism, outcome.send_path, outcome.congestion_control}) {
    control.say(note);
  }
  return outcome;
}

Outcome receive(Session& session) {
  Control& control = session.control;
  std::vector<Listen> listen;
  std::vector<size_t> listener_of_link;  // Links may share a NIC, and so its port.
  for (size_t i = 0; i < session.links.size(); ++i) {
    const std::string& address = session.links[i].receiver.address;
    size_t at = 0;
    while (at < listen.size() && listen[at].address != address) ++at;
    if (at == listen.size()) {
      listen.push_back({address, static_cast<int>(session.flags.data_port), session.numa_nodes[i]});
    }
    listener_of_link.push_back(at);
  }
  BlockServer server(session.cache, listen, session.options);
  for (size_t at : listener_of_link) control.say(server.endpoints()[at]);

  Outcome outcome{session.links, {}, "", "", "", ""};
  for (std::string seed; (seed = control.hear()) != kEnd;) {
    poison(*session.cache);
    server.arm(std::nullopt, /*push=*/true, /*pull=*/false);
    const std::string sample_ns = control.swap("");
    server.arm(BlockList{}, /*push=*/false, /*pull=*/false);
    if (!sample_ns.empty()) outcome.samples_ns.push_back(std::stoll(sample_ns));
    if (const auto mismatch = verify_pattern(*session.cache, std::stoull(seed), session.blocks)) {
      outcome.corruption = mismatch->describe();
    }
    control.say(outcome.corruption);
  }
  for (std::string* note :
       {&outcome.parallelism, &outcome.send_path, &outcome.congestion_control}) {
    *note = control.hear();
  }
  if (outcome.samples_ns.empty() && outcome.corruption.empty()) {
    throw TransferError("the sender ended before its first timed round");
  }
  return outcome;
}

Outcome measure(const Flags& flags) {
  const char* const token = std::getenv("RAIDEN_PERF_TOKEN");
  const TransportOptions options{token ? token : "", static_cast<double>(flags.timeout_s),
                                 flags.congestion_control, flags.busy_poll};
  const Geometry geometry{static_cast<uint64_t>(flags.num_layers),
                          static_cast<uint64_t>(flags.num_blocks),
                          static_cast<uint64_t>(flags.block_size)};
  options.check();
  geometry.check();
  require(geometry.nbytes() <= available_memory_bytes(), "the cache needs ", geometry.nbytes(),
          " bytes, but ", available_memory_bytes(), " are available; lower --num_blocks");
  require(flags.numa_node == kAnyNode || bind_this_thread(static_cast<int>(flags.numa_node)),
          "this host has no NUMA node ", flags.numa_node, " with a core that may be used");
  const std::vector<Nic> named =
      find_nics(flags.data_interface.empty() ? flags.data_ip : flags.data_interface);

  Control control(flags, geometry, options);
  try {
    Session session{flags, options, control};
    set_up(session, geometry, named);
    Outcome outcome = flags.role == "sender" ? send(session) : receive(session);
    outcome.peer = control.swap(this_machine());
    return outcome;
  } catch (const std::exception& error) {
    control.abandon(error);
    throw;
  }
}

ExitStatus complain(const char* cause, ExitStatus status) {
  std::fprintf(stderr, "error: %s\n", cause);
  return status;
}

ExitStatus run(const std::vector<std::string>& words) {
  try {
    const Flags flags = parse_flags(words);
    if (flags.help) {
      std::fputs(usage().c_str(), stdout);
      return kVerified;
    }
    const Outcome outcome = measure(flags);
    const std::string printed = (flags.json ? as_json : as_text)(flags, outcome);
    if (std::fputs(printed.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
      return complain("cannot write the result", kFailed);
    }
    return outcome.corruption.empty() ? kVerified : complain(outcome.corruption.c_str(), kFailed);
  } catch (const std::invalid_argument& error) {
    return complain(error.what(), kBadUsage);
  } catch (const std::exception& error) {
    return complain(error.what(), kFailed);
  }
}

}  // namespace
}  // namespace raiden::runner

int main(int argc, char** argv) { return raiden::runner::run({argv + 1, argv + argc}); }
