// The engine's threads.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "deadline.h"
#include "host.h"

namespace raiden {

// Starts a thread that takes no signals, which are for the program's own threads to handle.
std::thread start_thread(std::function<void()> body);

// A persistent thread that runs tasks in order. Destruction waits for all of them.
class Worker {
 public:
  explicit Worker(int numa_node = kAnyNode);
  ~Worker();

  // The task must not throw.
  void post(std::function<void()> task);
  bool numa_bound() const { return numa_bound_; }

 private:
  void run_tasks();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  bool numa_bound_ = false;
  std::thread thread_;
};

// Tasks that succeed or fail together: the first exception raises `cancellation()`.
class TaskGroup {
 public:
  explicit TaskGroup(const Cancellation* parent = nullptr) : cancellation_(parent) {}
  ~TaskGroup();

  void run_on(Worker& worker, std::function<void()> task);
  void run_here(const std::function<void()>& task);
  // Returns, or throws the first exception, only when no task runs any more.
  void finish();
  const Cancellation& cancellation() const { return cancellation_; }

 private:
  void join();

  Cancellation cancellation_;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t running_ = 0;
  std::exception_ptr error_;
};

// Persistent threads that share out numbered pieces of work. The caller is one of them.
class ThreadPool {
 public:
  // 0 threads is one for each usable core, up to 16: more do not add memory bandwidth.
  explicit ThreadPool(size_t threads);
  size_t threads() const { return helpers_.size() + 1; }
  void for_each(uint64_t pieces, const std::function<void(uint64_t)>& work);

 private:
  std::vector<std::unique_ptr<Worker>> helpers_;
};

}  // namespace raiden
