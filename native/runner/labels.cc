#include "labels.h"

#include <cctype>

#include "error.h"

namespace raiden::runner {
namespace {

std::string exact_size(int64_t nbytes) {
  for (const auto& [shift, unit] : {std::pair{30, "GiB"}, {20, "MiB"}, {10, "KiB"}}) {
    if (nbytes % (int64_t{1} << shift) == 0) return text(nbytes >> shift, unit);
  }
  return text(nbytes, "B");
}

}  // namespace

std::string case_label(const Flags& flags, const std::string& parallelism) {
  return text(exact_size(flags.block_size), "x", flags.num_blocks, "-L", flags.num_layers, "-P",
              parallelism, flags.busy_poll ? "-busypoll" : "", flags.scatter ? "-scatter" : "");
}

std::string hardware_label(const Machine& machine) {
  std::string name = "cpu";
  std::string word;
  for (char letter : machine.cpu_model.substr(0, machine.cpu_model.find('@')) + " ") {
    if (std::isalnum(static_cast<unsigned char>(letter))) {
      word += static_cast<char>(std::tolower(letter));
      continue;
    }
    const bool filler = word == "r" || word == "tm" || word == "cpu" || word == "processor";
    if (!word.empty() && !filler) name += "-" + word;
    word.clear();
  }
  return text(name, "-", machine.cpu_count);
}

std::string link_label(const std::vector<NicPair>& links) {
  const auto& [sender, receiver] = links.front();
  return text(sender.name == "lo" || sender.address == receiver.address ? "loopback" : "network",
              links.size() == 1 ? "" : text("-x", links.size()));
}

}  // namespace raiden::runner
