#include "page_pipe.h"

#include <fcntl.h>

#include "bounds.h"

namespace raiden {

PagePipe::PagePipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return;
  read_end_ = Descriptor(ends[0]);
  write_end_ = Descriptor(ends[1]);
  // Through a small pipe, the extra system calls would cost more than the copy that they save.
  const bool roomy = fcntl(ends[1], F_SETPIPE_SZ, static_cast<int>(1 * kMiB)) >= 0 ||
                     fcntl(ends[1], F_SETPIPE_SZ, static_cast<int>(256 * kKiB)) >= 0;

  // Try both calls on a byte of our own, while falling back still costs nothing.
  static char trial = 0;
  const iovec buffer{&trial, 1};
  const Descriptor sink(open("/dev/null", O_WRONLY | O_CLOEXEC));
  usable_ = roomy && vmsplice(ends[1], &buffer, 1, SPLICE_F_NONBLOCK) == 1 &&
            splice(ends[0], nullptr, sink.get(), nullptr, 1, SPLICE_F_NONBLOCK) == 1;
}

std::span<iovec> PagePipe::send(Socket& socket, std::span<iovec> buffers, const Deadline& deadline,
                                bool more) {
  while (usable_ && !buffers.empty()) {
    const ssize_t lent =
        vmsplice(write_end_.get(), buffers.data(), buffers.size(), SPLICE_F_NONBLOCK);
    if (lent <= 0) {
      usable_ = false;
      break;
    }
    advance(buffers, static_cast<size_t>(lent));
    socket.send_from_pipe(read_end_.get(), static_cast<size_t>(lent), deadline,
                          more || !buffers.empty());
  }
  return buffers;
}

}  // namespace raiden
