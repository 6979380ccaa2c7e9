// The facts about a host from which raiden-perf names a series.
#pragma once

#include <cstdint>
#include <string>

namespace raiden::runner {

struct Machine {
  std::string host;
  std::string kernel;
  std::string architecture;
  std::string cpu_model;  // As /proc/cpuinfo has it; empty where it has none.
  int64_t cpu_count = 0;
};

Machine this_machine();

}  // namespace raiden::runner
