// The fields `case_name`, `hardware` and `link` of --json, for scripts that read them. They stay as
// release 0.1.0 printed them, and name no series: raiden-perf does that, from the facts beside
// them.
#pragma once

#include <string>
#include <vector>

#include "flags.h"
#include "machine.h"
#include "nics.h"

namespace raiden::runner {

std::string case_label(const Flags& flags, const std::string& parallelism);
std::string hardware_label(const Machine& machine);
std::string link_label(const std::vector<NicPair>& links);

}  // namespace raiden::runner
