#pragma once

#include <span>

#include "socket.h"

namespace raiden {

// Sends memory without copying it: vmsplice lends the pages to a pipe, and splice passes them
// on to the socket. The kernel reads them until the receiver has them, so they must not change
// before it has said so, or before the socket is reset.
class PagePipe {
 public:
  PagePipe();

  // False where the kernel, a sandbox or a quota of pipes does not allow it.
  bool usable() const { return usable_; }

  // Returns the buffers that are left over if the kernel cannot lend their kind of memory.
  std::span<iovec> send(Socket& socket, std::span<iovec> buffers, const Deadline& deadline,
                        bool more);

 private:
  Descriptor read_end_;
  Descriptor write_end_;
  bool usable_ = false;
};

}  // namespace raiden
