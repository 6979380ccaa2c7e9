#include "flags.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>
#include <variant>

#include "bounds.h"
#include "error.h"

namespace raiden::runner {
namespace {

struct Flag {
  std::string name;
  std::variant<std::string Flags::*, int64_t Flags::*, bool Flags::*> field;
  const char* help;
  int64_t least = 1;
  int64_t most = kMaxBytes;
};

const std::vector<Flag> kFlags = {
    {"role", &Flags::role, "sender or receiver; either may start first"},
    {"control_ip", &Flags::control_ip, "where the receiver listens; 0.0.0.0 is everywhere"},
    {"control_interface", &Flags::control_interface, "the same, by the interface's name"},
    {"peer_control_ip", &Flags::peer_control_ip, "where the sender finds the receiver"},
    {"peer_control_port", &Flags::peer_control_port, "that port, for both sides", 1, 65535},
    {"data_ip", &Flags::data_ip, "this host's addresses for data, with commas"},
    {"data_interface", &Flags::data_interface,
     "the same, by name; without either, every NIC on a subnet of the peer's"},
    {"data_port", &Flags::data_port, "the receiver's port for data; 0 is any", 0, 65535},
    {"num_layers", &Flags::num_layers, "layers", 1, kMaxLayers},
    {"num_blocks", &Flags::num_blocks, "blocks in a layer", 1, kMaxBlocks},
    {"block_size", &Flags::block_size, "bytes in a block"},
    {"parallelism", &Flags::parallelism, "the sender's streams on each link", 1, kMaxStreams},
    {"numa_node", &Flags::numa_node, "the node for all threads and memory; -1 is each NIC's own",
     -1, 1023},
    {"iterations", &Flags::iterations, "the sender's timed rounds", 1, 1'000'000},
    {"timeout_s", &Flags::timeout_s, "for the peer, and for each round", 1, 1'000'000},
    {"congestion_control", &Flags::congestion_control, "in place of the system's"},
    {"scatter", &Flags::scatter, "move the blocks in shuffled order; give it on both sides"},
    {"busy_poll", &Flags::busy_poll, "spin before sleeping"},
    {"json", &Flags::json, "print a result document"},
    {"help", &Flags::help, "print this"},
};

const Flag* find_flag(const std::string& name) {
  const auto found = std::find_if(kFlags.begin(), kFlags.end(),
                                  [&](const Flag& flag) { return flag.name == name; });
  return found == kFlags.end() ? nullptr : &*found;
}

size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter != to[i - 1])});
      diagonal = row[i];
      row[i] = best;
    }
  }
  return row.back();
}

const Flag& known_flag(const std::string& name) {
  if (const Flag* flag = find_flag(name)) return *flag;
  const Flag& nearest = *std::min_element(kFlags.begin(), kFlags.end(), [&](auto& a, auto& b) {
    return edit_distance(name, a.name) < edit_distance(name, b.name);
  });
  throw std::invalid_argument(
      text("unknown flag --", name, "; did you mean --", nearest.name, "?"));
}

bool is_switch(const Flag* flag) { return flag && std::get_if<bool Flags::*>(&flag->field); }

void assign(Flags& flags, const Flag& flag, const std::string& value) {
  if (const auto* words = std::get_if<std::string Flags::*>(&flag.field)) {
    flags.** words = value;
  } else if (const auto* on = std::get_if<bool Flags::*>(&flag.field)) {
    flags.** on = value == "true" || value == "1";
    require(flags.**on || value == "false" || value == "0", "--", flag.name,
            " must be true or false, not '", value, "'");
  } else {
    int64_t& number = flags.*std::get<int64_t Flags::*>(flag.field);
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    require(error == std::errc() && end == value.data() + value.size() && number >= flag.least &&
                number <= flag.most,
            "--", flag.name, " must be a whole number from ", flag.least, " to ", flag.most,
            ", not '", value, "'");
  }
}

}  // namespace

Flags parse_flags(const std::vector<std::string>& words) {
  Flags flags;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i] == "-h" ? "--help" : words[i];
    const size_t start = word.find_first_not_of('-');
    require(start == 1 || start == 2, "unexpected argument '", word, "'; see --help");
    const size_t equals = word.find('=');
    std::string name = word.substr(start, equals - start);
    std::replace(name.begin(), name.end(), '-', '_');
    if (equals != std::string::npos) {
      assign(flags, known_flag(name), word.substr(equals + 1));
    } else if (name.starts_with("no") && is_switch(find_flag(name.substr(2)))) {
      assign(flags, known_flag(name.substr(2)), "false");
    } else if (const Flag& flag = known_flag(name); is_switch(&flag)) {
      assign(flags, flag, "true");
    } else {
      require(++i < words.size(), "--", name, " needs a value");
      assign(flags, flag, words[i]);
    }
  }
  require(flags.help || flags.role == "sender" || flags.role == "receiver",
          "give --role=sender or --role=receiver; see --help");
  return flags;
}

std::string usage() {
  std::string page =
      "Usage: h2h_benchmark_runner --role=sender|receiver [flags]\n\n"
      "The sender pushes host memory into the receiver's, which verifies every round.\n"
      "Set RAIDEN_PERF_TOKEN to the same secret on both sides to refuse everyone else.\n"
      "Exit status: 0 verified, 2 bad usage, 3 failed or corrupt.\n\n";
  const Flags defaults;
  for (const Flag& flag : kFlags) {
    std::string value;
    if (const auto* words = std::get_if<std::string Flags::*>(&flag.field))
      value = defaults.**words;
    if (const auto* number = std::get_if<int64_t Flags::*>(&flag.field)) {
      value = text(defaults.**number);
    }
    page += text("  --", flag.name, std::string(20 - flag.name.size(), ' '), flag.help,
                 value.empty() ? "" : text(" [", value, "]"), "\n");
  }
  return page;
}

}  // namespace raiden::runner
