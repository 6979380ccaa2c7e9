#include "gil.h"

#include "deadline.h"
#include "error.h"
#include "worker.h"

namespace raiden::python {
namespace {

unsigned long main_thread_id = 0;

// If a handler raises, its exception stays set on this thread until the engine has unwound.
bool signal_handler_raised() {
  const py::gil_scoped_acquire gil;
  return PyErr_Occurred() || PyErr_CheckSignals() != 0;
}

}  // namespace

void remember_main_thread() {
  main_thread_id =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
}

void run_without_gil(const std::function<void()>& work) {
  const bool takes_signals = PyThread_get_thread_ident() == main_thread_id;
  std::exception_ptr error;
  // Not in a destructor: at exit, Python ends a daemon thread that asks for the GIL by unwinding.
  PyThreadState* const state = PyEval_SaveThread();
  try {
    const InterruptScope scope(takes_signals ? signal_handler_raised : nullptr);
    work();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  PyEval_RestoreThread(state);
  if (!error) return;
  if (PyErr_Occurred()) throw py::error_already_set();
  std::rethrow_exception(error);
}

std::shared_ptr<py::object> hold(py::object object) {
  return {new py::object(std::move(object)), [](py::object* held) {
            if (!Py_IsInitialized()) return;  // The process is ending; the GIL cannot be had.
            const py::gil_scoped_acquire gil;
            delete held;
          }};
}

void destroy_without_gil(std::function<void()> destroy) {
  if (in_engine_callback) {
    // The garbage collector has run on one of the very threads that must be joined.
    start_thread(std::move(destroy)).detach();
  } else if (Py_IsInitialized() && PyGILState_Check()) {
    const py::gil_scoped_release released;
    destroy();
  } else {
    destroy();
  }
}

}  // namespace raiden::python
