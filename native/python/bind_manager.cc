#include "bindings.h"
#include "manager.h"

namespace raiden::python {
namespace {

// Managers whose threads may call into Python, which is fatal once the interpreter is ending.
// The GIL guards it.
std::vector<std::weak_ptr<KVCacheManager>> live_managers;

void close_live_managers() {
  for (const auto& weak : std::exchange(live_managers, {})) {
    if (const auto manager = weak.lock()) run_without_gil([&] { manager->close(); });
  }
}

CallbackDevice::LayerCopy layer_copy(const char* hop, py::function function) {
  return [hop, held = hold(std::move(function))](uint64_t layer, std::span<const BlockId> blocks,
                                                 const Region& host) {
    in_engine_callback = true;
    const py::gil_scoped_acquire gil;
    try {
      (*held)(layer, py::array_t<BlockId>(static_cast<py::ssize_t>(blocks.size()), blocks.data()),
              to_array(host, blocks.size()));
    } catch (const py::error_already_set& error) {
      const std::string described = error.what();  // A traceback follows its first line.
      throw TransferError(
          text(hop, " of layer ", layer, " failed: ", described.substr(0, described.find('\n'))));
    }
  };
}

std::shared_ptr<Device> to_device(const py::object& cache) {
  if (py::isinstance<CallbackDevice>(cache)) return cache.cast<std::shared_ptr<CallbackDevice>>();
  if (!py::isinstance<BlockCache>(cache)) {
    throw py::type_error("cache must be a BlockCache or a DeviceCache");
  }
  return std::make_shared<CpuDevice>(cache.cast<std::shared_ptr<BlockCache>>());
}

std::shared_ptr<KVCacheManager> make_manager(const py::object& cache, int64_t host_blocks,
                                             const std::vector<Listen>& listen, int64_t parallelism,
                                             int64_t num_slots, int64_t slot_bytes, bool staged,
                                             int64_t copy_threads,
                                             const TransportOptions& options) {
  auto manager = make_threaded<KVCacheManager>(
      to_device(cache),
      ManagerOptions{to_count(host_blocks, "host_blocks"), listen,
                     to_count(parallelism, "parallelism"), to_count(num_slots, "num_slots"),
                     to_count(slot_bytes, "slot_bytes"), staged,
                     to_count(copy_threads, "copy_threads"), options});
  std::erase_if(live_managers, [](const auto& weak) { return weak.expired(); });
  live_managers.push_back(manager);
  return manager;
}

template <auto copy>
std::shared_ptr<Future> start_copy(KVCacheManager& self, const py::object& source,
                                   const py::object& destination, const py::object& sizes) {
  return (self.*copy)(
      expand_runs({to_blocks(source), to_blocks(destination)}, to_optional_blocks(sizes)));
}

void bind_manager_parts(py::module_& module) {
  py::class_<CallbackDevice, std::shared_ptr<CallbackDevice>>(module, "DeviceCache", py::is_final())
      .def(py::init([](int64_t num_layers, int64_t num_blocks, int64_t block_bytes,
                       const py::function& d2h, const py::function& h2d) {
             return std::make_shared<CallbackDevice>(
                 "python", to_geometry(num_layers, num_blocks, block_bytes), layer_copy("D2H", d2h),
                 layer_copy("H2D", h2d));
           }),
           "num_layers"_a, "num_blocks"_a, "block_bytes"_a, "d2h"_a, "h2d"_a);

  py::class_<Future, std::shared_ptr<Future>>(module, "Future", py::is_final())
      .def(
          "wait",
          [](Future& self, std::optional<double> timeout_s) {
            run_without_gil([&] { self.wait(timeout_s); });
          },
          "timeout_s"_a = py::none())
      .def("is_ready", &Future::is_ready);

  py::class_<ReadReport>(module, "ReadReport", py::is_final())
      .def_readonly("payload_bytes", &ReadReport::payload_bytes)
      .def_readonly("elapsed_ns", &ReadReport::elapsed_ns)
      .def_readonly("d2h_busy_ns", &ReadReport::d2h_busy_ns)
      .def_readonly("wire_busy_ns", &ReadReport::wire_busy_ns)
      .def_readonly("h2d_busy_ns", &ReadReport::h2d_busy_ns)
      .def_readonly("streams", &ReadReport::streams)
      .def_readonly("congestion_control", &ReadReport::congestion_control);
}

}  // namespace

void bind_manager(py::module_& module) {
  module.attr("DEFAULT_SLOT_BYTES") = kDefaultSlotBytes;
  py::module_::import("atexit").attr("register")(py::cpp_function(&close_live_managers));
  bind_manager_parts(module);

  const ManagerOptions defaults;
  py::class_<KVCacheManager, std::shared_ptr<KVCacheManager>> manager(module, "KVCacheManager",
                                                                      py::is_final());
  manager
      .def(py::init(&make_manager), "cache"_a, py::kw_only(),
           "host_blocks"_a = defaults.host_blocks, "listen"_a = py::tuple(),
           "parallelism"_a = defaults.parallelism, "num_slots"_a = defaults.num_slots,
           "slot_bytes"_a = defaults.slot_bytes, "staged"_a = defaults.staged,
           "copy_threads"_a = defaults.copy_threads, "options"_a = defaults.transport)
      .def("d2h", &start_copy<&KVCacheManager::d2h>, "src_offsets"_a, "dst_offsets"_a,
           "copy_sizes"_a = py::none())
      .def("h2d", &start_copy<&KVCacheManager::h2d>, "src_offsets"_a, "dst_offsets"_a,
           "copy_sizes"_a = py::none())
      .def(
          "register_read",
          [](KVCacheManager& self, const std::string& req_id, uint64_t uuid,
             const py::object& blocks) {
            return self.register_read(req_id, uuid, to_blocks(blocks));
          },
          "req_id"_a, "uuid"_a, "block_ids"_a)
      .def(
          "start_read",
          [](KVCacheManager& self, const std::string& req_id, uint64_t uuid,
             const std::vector<Link>& remote, const py::object& remote_blocks,
             const py::object& local_blocks) {
            BlockPairs blocks{to_blocks(remote_blocks), to_blocks(local_blocks)};
            run_without_gil([&] { self.start_read(req_id, uuid, remote, std::move(blocks)); });
          },
          "req_id"_a, "uuid"_a, "remote"_a, "remote_block_ids"_a, "local_block_ids"_a)
      .def(
          "wait",
          [](KVCacheManager& self, const std::string& req_id) {
            return without_gil([&] { return self.wait(req_id); });
          },
          "req_id"_a)
      .def(
          "wait_any",
          [](KVCacheManager& self, double timeout_s) {
            return without_gil([&] { return self.wait_any(timeout_s); });
          },
          "timeout_s"_a)
      .def("poll_stats",
           [](KVCacheManager& self) {
             const FinishedRequests finished = self.poll_stats();
             return py::make_tuple(finished.sent, finished.received, finished.failed);
           })
      .def_property_readonly("endpoints", &KVCacheManager::endpoints)
      .def_property_readonly("host", &KVCacheManager::host)
      .def_property_readonly("copy_path", &KVCacheManager::copy_path)
      .def_property_readonly("staging_bytes_per_stream", &KVCacheManager::staging_bytes_per_stream);
  bind_close(manager);
}

}  // namespace raiden::python
