#include "machine.h"

#include <sys/utsname.h>
#include <unistd.h>

#include "host.h"

namespace raiden::runner {
namespace {

std::string read_cpu_model() {
  const std::string info = read_system_file("/proc/cpuinfo");
  const size_t colon = info.find(": ", info.find("model name"));
  if (colon == std::string::npos) return "";
  return info.substr(colon + 2, info.find('\n', colon) - (colon + 2));
}

}  // namespace

Machine this_machine() {
  utsname system{};
  uname(&system);
  return {system.nodename, system.release, system.machine, read_cpu_model(),
          sysconf(_SC_NPROCESSORS_ONLN)};
}

}  // namespace raiden::runner
