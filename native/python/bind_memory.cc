#include "bindings.h"
#include "bounds.h"
#include "copier.h"
#include "error.h"
#include "host_buffer.h"
#include "pattern.h"

namespace raiden::python {
namespace {

// The memoryview pins the buffer, so its owner can neither free nor resize it.
Region region_of_buffer(const py::handle& object) {
  py::object exporter = py::reinterpret_borrow<py::object>(object);
  if (py::isinstance<py::array>(object)) {
    const auto array = py::reinterpret_borrow<py::array>(object);
    require(array.flags() & py::array::c_style, "the memory must be contiguous, in C order");
    // NumPy exports no buffer for types that are not its own, such as bfloat16.
    exporter = array.attr("reshape")(-1).attr("view")("uint8");
  }
  const py::memoryview view(exporter);
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
  require(!buffer.readonly, "the memory must be writable");
  require(PyBuffer_IsContiguous(&buffer, 'C'), "the memory must be contiguous, in C order");
  return {static_cast<std::byte*>(buffer.buf), static_cast<size_t>(buffer.len), hold(view)};
}

Region region_at(uintptr_t address, int64_t nbytes, py::object owner) {
  const uint64_t length = to_count(nbytes, "nbytes");
  require(address != 0, "the address is null: this memory is not on the host");
  require(length <= kMaxBytes && address <= UINTPTR_MAX - length, length,
          " bytes do not fit at that address");
  return {reinterpret_cast<std::byte*>(address), length, hold(std::move(owner))};
}

Region to_region(const py::handle& memory) {
  return py::isinstance<Region>(memory) ? memory.cast<Region>() : region_of_buffer(memory);
}

std::shared_ptr<BlockCache> cache_of(const py::sequence& layers, int64_t num_blocks) {
  std::vector<std::vector<Region>> regions;
  for (const py::object layer : layers) {
    std::vector<Region>& shards = regions.emplace_back();
    if (py::isinstance<Region>(layer) || PyObject_CheckBuffer(layer.ptr())) {
      shards.push_back(to_region(layer));
    } else {
      for (const py::handle shard : layer) shards.push_back(to_region(shard));
    }
  }
  return std::make_shared<BlockCache>(regions, to_count(num_blocks, "num_blocks"));
}

py::array layer_view(const BlockCache& cache, int64_t index, int64_t shard) {
  const Geometry& geometry = cache.geometry();
  require(to_count(index, "index") < geometry.num_layers, "there is no layer ", index,
          " in a cache of ", geometry.num_layers);
  const auto& shards = cache.shards(static_cast<size_t>(index));
  require(to_count(shard, "shard") < shards.size(), "there is no shard ", shard, " in a layer of ",
          shards.size());
  return to_array(shards[static_cast<size_t>(shard)].memory, geometry.num_blocks);
}

void bind_regions(py::module_& module) {
  py::class_<HostBuffer>(module, "HostBuffer", py::buffer_protocol(), py::is_final())
      .def(py::init([](int64_t nbytes, const std::vector<int>& numa_nodes) {
             return without_gil([&] { return HostBuffer(to_count(nbytes, "nbytes"), numa_nodes); });
           }),
           "nbytes"_a, "numa_nodes"_a = py::tuple())
      .def_buffer([](HostBuffer& self) {
        return py::buffer_info(reinterpret_cast<uint8_t*>(self.data()),
                               static_cast<py::ssize_t>(self.nbytes()));
      })
      .def_property_readonly(
          "address", [](HostBuffer& self) { return reinterpret_cast<uintptr_t>(self.data()); })
      .def_property_readonly("nbytes", &HostBuffer::nbytes)
      .def_property_readonly("huge_pages", &HostBuffer::huge_pages)
      .def_property_readonly("numa_bound", &HostBuffer::numa_bound);

  py::class_<Region>(module, "Region", py::is_final())
      .def(py::init(&region_of_buffer), "buffer"_a)
      .def(py::init(&region_at), "address"_a, "nbytes"_a, "owner"_a)
      .def_property_readonly("address",
                             [](Region& self) { return reinterpret_cast<uintptr_t>(self.data); })
      .def_readonly("nbytes", &Region::nbytes);
}

void bind_cache(py::module_& module) {
  py::class_<BlockCache, std::shared_ptr<BlockCache>>(module, "BlockCache", py::is_final())
      .def(py::init(&cache_of), "layers"_a, "num_blocks"_a)
      .def_static(
          "allocate",
          [](int64_t num_layers, int64_t num_blocks, int64_t block_bytes,
             const std::vector<int>& numa_nodes) {
            const Geometry geometry = to_geometry(num_layers, num_blocks, block_bytes);
            return without_gil([&] { return BlockCache::allocate(geometry, numa_nodes); });
          },
          "num_layers"_a, "num_blocks"_a, "block_bytes"_a, "numa_nodes"_a = py::tuple())
      .def("layer", &layer_view, "index"_a, "shard"_a = 0)
      .def_property_readonly("num_layers",
                             [](BlockCache& self) { return self.geometry().num_layers; })
      .def_property_readonly("num_blocks",
                             [](BlockCache& self) { return self.geometry().num_blocks; })
      .def_property_readonly("block_bytes",
                             [](BlockCache& self) { return self.geometry().block_bytes; })
      .def_property_readonly("nbytes", [](BlockCache& self) { return self.geometry().nbytes(); });
}

void bind_copier(py::module_& module) {
  py::class_<Copier>(module, "Copier", py::is_final())
      .def(py::init([](int64_t threads, bool streaming_stores) {
             return std::make_unique<Copier>(to_count(threads, "threads"), streaming_stores);
           }),
           "threads"_a = 0, py::kw_only(), "streaming_stores"_a = true)
      .def(
          "copy",
          [](Copier& self, const BlockCache& source, const BlockCache& destination,
             const py::object& source_blocks, const py::object& destination_blocks) {
            const BlockPairs blocks =
                to_pairs(source_blocks, destination_blocks, source.geometry().num_blocks);
            run_without_gil([&] { self.copy(source, destination, blocks); });
          },
          "source"_a, "destination"_a, "source_blocks"_a = py::none(),
          "destination_blocks"_a = py::none())
      .def_property_readonly("threads", &Copier::threads)
      .def_property_readonly("path", [](Copier& self) { return name_of(self.path()); });
}

}  // namespace

void bind_memory(py::module_& module) {
  bind_regions(module);
  bind_cache(module);
  bind_copier(module);
}

void bind_patterns(py::module_& module) {
  module.attr("POISON_BYTE") = kPoisonByte;
  py::class_<Mismatch>(module, "Mismatch", py::is_final())
      .def_readonly("layer", &Mismatch::layer)
      .def_readonly("block", &Mismatch::block)
      .def_readonly("byte", &Mismatch::byte)
      .def_readonly("source_block", &Mismatch::source_block)
      .def_readonly("expected", &Mismatch::expected)
      .def_readonly("actual", &Mismatch::actual)
      .def("__repr__", &Mismatch::describe);

  module.def(
      "fill_pattern",
      [](const BlockCache& cache, uint64_t seed, uint32_t first_layer) {
        run_without_gil([&] { fill_pattern(cache, seed, first_layer); });
      },
      "cache"_a, "seed"_a, py::kw_only(), "first_layer"_a = 0);
  module.def(
      "poison", [](const BlockCache& cache) { run_without_gil([&] { poison(cache); }); },
      "cache"_a);
  module.def(
      "verify_pattern",
      [](const BlockCache& cache, uint64_t seed, const py::object& source_blocks,
         const py::object& destination_blocks, bool others_poisoned, uint32_t first_layer) {
        const BlockPairs blocks =
            to_pairs(source_blocks, destination_blocks, cache.geometry().num_blocks);
        return without_gil(
            [&] { return verify_pattern(cache, seed, blocks, others_poisoned, first_layer); });
      },
      "cache"_a, "seed"_a, "source_blocks"_a = py::none(), "destination_blocks"_a = py::none(),
      py::kw_only(), "others_poisoned"_a = false, "first_layer"_a = 0);
}

}  // namespace raiden::python
