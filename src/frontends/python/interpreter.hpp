// The ways into and out of the interpreter.
//
// While Python exits, it ends any daemon thread that asks for the GIL by unwinding its stack. C++
// frames would then abort the process, or free objects without the GIL. So such a thread is parked
// instead, as Python itself does from 3.14 on.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace shapejit::python {

namespace nb = nanobind;

/// For a step that may take the GIL back: any that runs Python code.
template <class Step>
auto parking_at_exit(const Step& step) {
  try {
    return step();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

/// Releases the GIL while it lives.
class Unlocked {
 public:
  Unlocked() = default;
  ~Unlocked() {
    parking_at_exit([this] { PyEval_RestoreThread(thread_); });
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

template <class... Arguments>
nb::object call_method(nb::handle object, const char* name, Arguments&&... arguments) {
  return parking_at_exit([&] { return object.attr(name)(std::forward<Arguments>(arguments)...); });
}

/// A function of the package, which cannot be imported before this module is.
class LazyImport {
 public:
  constexpr LazyImport(const char* module, const char* name) noexcept
      : module_(module), name_(name) {}

  template <class... Arguments>
  nb::object operator()(Arguments&&... arguments) {
    return parking_at_exit([&] {
      if (function_ == nullptr)
        function_ = nb::getattr(nb::module_::import_(module_), name_).release().ptr();
      return nb::handle(function_)(std::forward<Arguments>(arguments)...);
    });
  }

 private:
  const char *module_, *name_;
  PyObject* function_ = nullptr;
};

}  // namespace shapejit::python
