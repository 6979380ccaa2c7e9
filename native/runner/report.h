// What the runner prints: the lines of TPU Sync's program, or a result document.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "block_client.h"
#include "flags.h"
#include "machine.h"
#include "nics.h"

namespace raiden::runner {

// Both sides know all of it, so both can print it.
struct Outcome {
  std::vector<NicPair> links;
  std::vector<int64_t> samples_ns;  // In the order in which they were taken.
  std::string corruption;           // Empty if every round was verified.
  std::string parallelism;
  std::string send_path;
  std::string congestion_control;
  std::optional<Machine> peer = {};
};

std::string as_text(const Flags& flags, const Outcome& outcome);
std::string as_json(const Flags& flags, const Outcome& outcome);

}  // namespace raiden::runner
