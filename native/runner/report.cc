#include "report.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <cctype>
#include <cmath>
#include <numeric>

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

Json object(const std::vector<std::pair<const char*, Json>>& members) {
  std::string encoded;
  for (const auto& [key, value] : members) {
    encoded += (encoded.empty() ? "" : ", ") + json(key).encoded + ": " + value.encoded;
  }
  return {"{" + encoded + "}"};
}

std::string exact_size(int64_t nbytes) {
  for (const auto& [shift, unit] : {std::pair{30, "GiB"}, {20, "MiB"}, {10, "KiB"}}) {
    if (nbytes % (int64_t{1} << shift) == 0) return text(nbytes >> shift, unit);
  }
  return text(nbytes, "B");
}

// Such as cpu-amd-epyc-7b13-112: the words of the processor's name, and the number of CPUs.
std::string hardware_class() {
  const std::string info = read_system_file("/proc/cpuinfo");
  const size_t start = std::min(info.find(':', info.find("model name")), info.size());
  std::string name = "cpu";
  std::string word;
  for (char letter : info.substr(start, info.find_first_of("@\n", start) - start) + " ") {
    if (std::isalnum(static_cast<unsigned char>(letter))) {
      word += static_cast<char>(std::tolower(letter));
      continue;
    }
    const bool filler = word == "r" || word == "tm" || word == "cpu" || word == "processor";
    if (!word.empty() && !filler) name += "-" + word;
    word.clear();
  }
  return text(name, "-", sysconf(_SC_NPROCESSORS_ONLN));
}

std::string link_class(const std::vector<NicPair>& links) {
  const auto& [sender, receiver] = links.front();
  return text(sender.name == "lo" || sender.address == receiver.address ? "loopback" : "network",
              links.size() == 1 ? "" : text("-x", links.size()));
}

Json describe_environment() {
  utsname system{};
  uname(&system);
  return object({{"host", json(system.nodename)},
                 {"kernel", json(system.release)},
                 {"program", json("h2h_benchmark_runner")}});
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
  return object({{"links", array(links)},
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
  const std::string case_name = text(
      exact_size(flags.block_size), "x", flags.num_blocks, "-L", flags.num_layers, "-P",
      outcome.parallelism, flags.busy_poll ? "-busypoll" : "", flags.scatter ? "-scatter" : "");
  std::vector<Json> samples;
  Json value{"null"};
  if (verified) {
    for (int64_t sample : outcome.samples_ns) samples.push_back(json(sample));
    value =
        json(static_cast<double>(payload_bytes(flags)) / quantile(outcome.samples_ns, 0.5) * 1e9);
  }
  const Json result = object({
      {"benchmark", json("h2h")},
      {"case_name", json(case_name)},
      {"metric", json("bandwidth")},
      {"engine", json("native")},
      {"framework", json("")},
      {"role", json("pair")},
      {"cache_mode", json("warm")},
      {"platform", json("cpu")},
      {"hardware", json(hardware_class())},
      {"link", json(link_class(outcome.links))},
      {"status", json(verified ? "ok" : "corrupt")},
      {"reason", json(outcome.corruption)},
      {"verified", json(verified)},
      {"value", value},
      {"unit", json("B/s")},
      {"better", json("higher")},
      {"payload_bytes", json(payload_bytes(flags))},
      {"samples_ns", array(samples)},
      {"details", describe_details(outcome)},
  });
  return object({{"schema_version", json(1)},
                 {"environment", describe_environment()},
                 {"results", array({result})}})
             .encoded +
         "\n";
}

}  // namespace raiden::runner
