// The runner's command line: the flags of TPU Sync's program of the same name, and a few more.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace raiden::runner {

struct Flags {
  std::string role;
  std::string control_ip = "127.0.0.1";
  std::string control_interface;
  std::string peer_control_ip = "127.0.0.1";
  int64_t peer_control_port = 9999;
  std::string data_ip;
  std::string data_interface;
  int64_t data_port = 0;
  int64_t num_layers = 32;
  int64_t num_blocks = 64;
  int64_t block_size = 1048576;
  int64_t parallelism = 1;
  int64_t numa_node = -1;
  int64_t iterations = 50;
  int64_t timeout_s = 120;
  std::string congestion_control;
  bool scatter = false;
  bool busy_poll = false;
  bool json = false;
  bool help = false;
};

// Throws std::invalid_argument with one line that names the flag.
Flags parse_flags(const std::vector<std::string>& words);
std::string usage();

}  // namespace raiden::runner
