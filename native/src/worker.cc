#include "worker.h"

#include <signal.h>

#include "bounds.h"
#include "error.h"
#include "signal_block.h"

namespace raiden {

std::thread start_thread(std::function<void()> body) {
  sigset_t signals;
  sigfillset(&signals);
  // A fault must still reach crash handlers, and a tick its profiler.
  for (int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) sigdelset(&signals, own);
  const SignalBlock inherited(signals);
  try {
    return std::thread(std::move(body));
  } catch (const std::system_error& error) {
    throw TransferError(text("cannot start a thread: ", error.what()));
  }
}

Worker::Worker(int numa_node) : thread_(start_thread([this] { run_tasks(); })) {
  if (numa_node == kAnyNode) return;
  TaskGroup binding;
  binding.run_on(*this, [&] { numa_bound_ = bind_this_thread(numa_node); });
  const InterruptScope uninterrupted(nullptr);  // Throwing here would abandon the thread.
  binding.finish();
}

Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Worker::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void Worker::run_tasks() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

TaskGroup::~TaskGroup() {
  cancellation_.cancel();
  join();
}

void TaskGroup::run_on(Worker& worker, std::function<void()> task) {
  const std::lock_guard counting(mutex_);
  worker.post([this, task = std::move(task)] {
    run_here(task);
    // Notify under the lock: once it is released, the group may be gone.
    const std::lock_guard lock(mutex_);
    if (--running_ == 0) changed_.notify_all();
  });
  ++running_;
}

void TaskGroup::run_here(const std::function<void()>& task) {
  try {
    task();
    return;
  } catch (const Interrupted&) {  // It must reach the caller, whatever else went wrong.
    const std::lock_guard lock(mutex_);
    error_ = std::current_exception();
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = std::current_exception();
  }
  cancellation_.cancel();
}

void TaskGroup::finish() {
  if (!cancellation_.cancelled()) {
    run_here([&] {
      std::unique_lock lock(mutex_);
      wait_interruptibly(changed_, lock, [&] { return running_ == 0; });
    });
  }
  join();
  if (error_) std::rethrow_exception(error_);
}

void TaskGroup::join() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return running_ == 0; });
}

ThreadPool::ThreadPool(size_t threads) {
  require(threads <= kMaxThreads, "at most ", kMaxThreads, " threads are allowed, not ", threads);
  if (threads == 0) threads = std::min<size_t>(usable_cores(), 16);
  while (helpers_.size() + 1 < threads) helpers_.push_back(std::make_unique<Worker>());
}

void ThreadPool::for_each(uint64_t pieces, const std::function<void(uint64_t)>& work) {
  std::atomic<uint64_t> next = 0;
  TaskGroup group;
  const auto take_pieces = [&, &stop = group.cancellation()] {
    for (uint64_t piece; !stop.cancelled() && (piece = next++) < pieces;) {
      work(piece);
      check_interrupt();
    }
  };
  for (size_t i = 0; i < helpers_.size() && i + 1 < pieces; ++i) {
    group.run_on(*helpers_[i], take_pieces);
  }
  group.run_here(take_pieces);
  group.finish();
}

}  // namespace raiden
