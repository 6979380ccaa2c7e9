#include "report.h"

#include <cmath>
#include <numeric>

#include "labels.h"

namespace raiden::runner {
namespace {

int64_t payload_bytes(const Flags& flags) {
  return flags.num_layers * flags.num_blocks * flags.block_size;
}

double quantile(std::vector<int64_t> samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  const double position = fraction * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(static_cast<double>(samples[below]),
                   static_cast<double>(samples[std::min(below + 1, samples.size() - 1)]),
                   position - static_cast<double>(below));
}

std::string formatted(const char* format, double value) {
  char line[80];
  std::snprintf(line, sizeof line, format, value);
  return line;
}

// JSON values are made only by the four functions below, so they are always well formed.
struct Json {
  std::string encoded;
};

Json json(const std::string& value) {
  std::string encoded = "\"";
  for (char letter : value) {
    if (letter == '"' || letter == '\\') encoded += '\\';
    encoded += letter < ' ' || letter > '~' ? '?' : letter;
  }
  return {encoded + "\""};
}

template <class Number>
  requires std::is_arithmetic_v<Number>
Json json(Number value) {
  if (std::is_same_v<Number, bool>) return {value != 0 ? "true" : "false"};
  return {formatted("%.17g", static_cast<double>(value))};
}

Json array(const std::vector<Json>& items) {
  std::string encoded;
  for (const Json& item : items) encoded += (encoded.empty() ? "" : ", ") + item.encoded;
  return {"[" + encoded + "]"};
}

using Members = std::vector<std::pair<const char*, Json>>;

Json object(const Members& members) {
  std::string encoded;
  for (const auto& [key, value] : members) {
    encoded += (encoded.empty() ? "" : ", ") + json(key).encoded + ": " + value.encoded;
  }
  return {"{" + encoded + "}"};
}

Members describe_machine(const Machine& machine) {
  return {{"host", json(machine.host)},
          {"kernel", json(machine.kernel)},
          {"cpu", object({{"model", json(machine.cpu_model)},
                          {"architecture", json(machine.architecture)},
                          {"cores", json(machine.cpu_count)}})}};
}

// This side's machine, and the peer's under its role.
Json describe_environment(const Flags& flags, const Outcome& outcome) {
  Members members = describe_machine(this_machine());
  members.emplace_back("program", json("h2h_benchmark_runner"));
  if (outcome.peer) {
    members.emplace_back(flags.role == "sender" ? "receiver" : "sender",
                         object(describe_machine(*outcome.peer)));
  }
  return object(members);
}

Json describe_parameters(const Flags& flags, const Outcome& outcome) {
  return object({{"num_layers", json(flags.num_layers)},
                 {"num_blocks", json(flags.num_blocks)},
                 {"block_size", json(flags.block_size)},
                 {"parallelism", json(std::atoi(outcome.parallelism.c_str()))},
                 {"scatter", json(flags.scatter)},
                 {"busy_poll", json(flags.busy_poll)}});
}

Json describe_details(const Outcome& outcome) {
  const auto describe = [](const Nic& nic) {
    return object({{"name", json(nic.name)}, {"address", json(nic.address)}});
  };
  std::vector<Json> links;
  for (const NicPair& link : outcome.links) {
    links.push_back(
        object({{"sender", describe(link.sender)}, {"receiver", describe(link.receiver)}}));
  }
  const bool within_host = std::ranges::all_of(outcome.links, [](const NicPair& link) {
    return is_own_address(link.sender.address) && is_own_address(link.receiver.address);
  });
  return object({{"links", array(links)},
                 {"loopback", json(within_host)},
                 {"send_path", json(outcome.send_path)},
                 {"congestion_control", json(outcome.congestion_control)}});
}

}  // namespace

std::string as_text(const Flags& flags, const Outcome& outcome) {
  if (!outcome.corruption.empty()) return "Data integrity verification FAILED\n";
  std::string lines = "Interfaces:";
  for (const NicPair& link : outcome.links) {
    lines +=
        text(" ", link.sender.name, " (", link.sender.address, " -> ", link.receiver.address, ")");
  }
  lines += text("\nBlock Size: ", flags.block_size, " bytes\nParallelism: ", outcome.parallelism,
                "\nCongestion Control: ", outcome.congestion_control,
                "\nSend Path: ", outcome.send_path, "\n");
  const std::vector<int64_t>& samples = outcome.samples_ns;
  const double mean_ns =
      std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
  lines += formatted("p50: %.3f ms\n", quantile(samples, 0.5) / 1e6);
  lines += formatted("p90: %.3f ms\n", quantile(samples, 0.9) / 1e6);
  lines += formatted("p99: %.3f ms\n", quantile(samples, 0.99) / 1e6);
  lines += formatted("Mean: %.3f ms\n", mean_ns / 1e6);
  lines += formatted("Throughput: %8.3f GB/s (collective)\n",
                     static_cast<double>(payload_bytes(flags)) / mean_ns);
  for (int64_t sample : samples) {
    lines += formatted("H2H_ITER_MS %.6f\n", static_cast<double>(sample) / 1e6);
  }
  return lines + "Data integrity verification PASSED\n";
}

std::string as_json(const Flags& flags, const Outcome& outcome) {
  const bool verified = outcome.corruption.empty();
  std::vector<Json> samples;
  Json value{"null"};
  if (verified) {
    for (int64_t sample : outcome.samples_ns) samples.push_back(json(sample));
    value =
        json(static_cast<double>(payload_bytes(flags)) / quantile(outcome.samples_ns, 0.5) * 1e9);
  }
  const Json result = object({
      {"benchmark", json("h2h")},
      {"case_name", json(case_label(flags, outcome.parallelism))},
      {"metric", json("bandwidth")},
      {"engine", json("native")},
      {"framework", json("")},
      {"role", json("pair")},
      {"cache_mode", json("warm")},
      {"platform", json("cpu")},
      {"hardware", json(hardware_label(this_machine()))},
      {"link", json(link_label(outcome.links))},
      {"status", json(verified ? "ok" : "corrupt")},
      {"reason", json(outcome.corruption)},
      {"verified", json(verified)},
      {"value", value},
      {"unit", json("B/s")},
      {"better", json("higher")},
      {"payload_bytes", json(payload_bytes(flags))},
      {"samples_ns", array(samples)},
      {"parameters", describe_parameters(flags, outcome)},
      {"details", describe_details(outcome)},
  });
  return object({{"schema_version", json(1)},
                 {"environment", describe_environment(flags, outcome)},
                 {"results", array({result})}})
             .encoded +
         "\n";
}

}  // namespace raiden::runner
