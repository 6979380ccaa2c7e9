#include "bindings.h"
#include "bounds.h"
#include "error.h"

namespace raiden::python {
namespace {

template <class Integer>
BlockList narrow_blocks(const py::array& array) {
  const auto wide = py::array_t<Integer, py::array::c_style | py::array::forcecast>(array);
  const Integer* const values = wide.data();
  BlockList blocks(static_cast<size_t>(wide.size()));
  for (size_t i = 0; i < blocks.size(); ++i) {
    require(static_cast<uint64_t>(values[i]) <= kMaxBlocks, values[i],
            " is not a block id or a number of blocks: these go from 0 to ", kMaxBlocks);
    blocks[i] = static_cast<BlockId>(values[i]);
  }
  return blocks;
}

}  // namespace

uint64_t to_count(int64_t value, const char* name) {
  require(value >= 0, name, " cannot be negative, but is ", value);
  return static_cast<uint64_t>(value);
}

Geometry to_geometry(int64_t num_layers, int64_t num_blocks, int64_t block_bytes) {
  return {to_count(num_layers, "num_layers"), to_count(num_blocks, "num_blocks"),
          to_count(block_bytes, "block_bytes")};
}

BlockList to_blocks(const py::handle& blocks) {
  const py::array array = py::array::ensure(blocks);
  const char kind = array ? array.dtype().kind() : '\0';
  if (!array || array.ndim() != 1 || (array.size() > 0 && kind != 'i' && kind != 'u')) {
    throw py::type_error("blocks must be a flat array or a sequence of integers");
  }
  // The benchmarks' own type is spared NumPy's cast, which a small transfer would feel.
  if (py::isinstance<py::array_t<BlockId>>(array)) return narrow_blocks<BlockId>(array);
  return kind == 'u' ? narrow_blocks<uint64_t>(array) : narrow_blocks<int64_t>(array);
}

std::optional<BlockList> to_optional_blocks(const py::handle& blocks) {
  return blocks.is_none() ? std::nullopt : std::optional(to_blocks(blocks));
}

BlockPairs to_pairs(const py::handle& source, const py::handle& destination, uint64_t all) {
  return BlockPairs::of(to_optional_blocks(source), to_optional_blocks(destination), all);
}

py::array to_array(const Region& memory, size_t rows) {
  const py::capsule owner(new Region(memory),
                          [](void* held) { delete static_cast<Region*>(held); });
  return py::array_t<uint8_t>({rows, memory.nbytes / rows},
                              reinterpret_cast<const uint8_t*>(memory.data), owner);
}

}  // namespace raiden::python

PYBIND11_MODULE(_native, module) {
  using namespace raiden::python;
  remember_main_thread();
  module.doc() = "The C++ engine. Its interface is documented in _native.pyi.";
  module.attr("MAX_STREAMS") = raiden::kMaxStreams;
  module.attr("MAX_BLOCKS") = raiden::kMaxBlocks;
  py::register_local_exception<raiden::TransferError>(module, "TransferError", PyExc_RuntimeError);
  bind_memory(module);
  bind_patterns(module);
  bind_transport(module);
  bind_manager(module);
}
