// The parts of the module, and the conversions that they share. The interface is documented
// in raiden_perf/_native.pyi.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "block_cache.h"
#include "gil.h"

namespace raiden::python {

using namespace pybind11::literals;

void bind_memory(py::module_& module);
void bind_patterns(py::module_& module);
void bind_transport(py::module_& module);
void bind_manager(py::module_& module);

// Takes a signed count, so that a negative one is a ValueError that names it.
uint64_t to_count(int64_t value, const char* name);
Geometry to_geometry(int64_t num_layers, int64_t num_blocks, int64_t block_bytes);

BlockList to_blocks(const py::handle& blocks);
std::optional<BlockList> to_optional_blocks(const py::handle& blocks);
BlockPairs to_pairs(const py::handle& source, const py::handle& destination, uint64_t all);

// A writable view that keeps the memory alive.
py::array to_array(const Region& memory, size_t rows);

// Adds close(), and the use as a context manager.
template <class Class>
void bind_close(Class& type) {
  using Object = typename Class::type;
  type.def("close", [](Object& self) { run_without_gil([&] { self.close(); }); })
      .def("__enter__", [](py::object self) { return self; })
      .def("__exit__", [](const py::object& self, const py::args&) { self.attr("close")(); });
}

}  // namespace raiden::python
