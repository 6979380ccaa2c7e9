// Crossing between Python and the engine's threads.
#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <memory>
#include <optional>

namespace raiden::python {

namespace py = pybind11;

// Notes which thread takes signals. Call it once, on import.
void remember_main_thread();

// Runs `work` with the GIL released. On the main thread, a signal handler that raises ends it.
void run_without_gil(const std::function<void()>& work);

template <class Work>
auto without_gil(Work work) {
  std::optional<decltype(work())> result;
  run_without_gil([&] { result.emplace(work()); });
  return std::move(*result);
}

// Keeps a Python object alive. Any thread may drop the result, with or without the GIL.
std::shared_ptr<py::object> hold(py::object object);

// Marks this thread as one of the engine's that is calling into Python.
inline thread_local bool in_engine_callback = false;

// Runs a destructor that joins threads, which may themselves be waiting for the GIL.
void destroy_without_gil(std::function<void()> destroy);

// Makes an engine object that owns threads. Both its ends run without the GIL.
template <class Object, class... Arguments>
std::shared_ptr<Object> make_threaded(Arguments&&... arguments) {
  return {without_gil([&] { return new Object(std::forward<Arguments>(arguments)...); }),
          [](Object* object) { destroy_without_gil([object] { delete object; }); }};
}

}  // namespace raiden::python
