#include "src/frontends/python/errors.hpp"

#include <nanobind/stl/string.h>

#include "shapejit/error.hpp"
#include "src/frontends/python/interpreter.hpp"

namespace shapejit::python {
namespace {

template <class... Details>
void set_error(const char* type_name, const Error& error, const Details&... details) {
  // A message may quote a path, or cut a line within a character.
  const std::string_view what = error.what();
  const nb::object message =
      nb::steal(PyUnicode_DecodeUTF8(what.data(), std::ssize(what), "replace"));
  parking_at_exit([&] {
    const nb::object type = nb::module_::import_("shapejit._errors").attr(type_name);
    PyErr_SetObject(type.ptr(), type(message, error.field(), details...).ptr());
  });
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InvalidProblem& error) {
    set_error("InvalidProblem", error);
  } catch (const UnsupportedProblem& error) {
    set_error(error.field().ends_with("dtype") ? "UnsupportedType" : "UnsupportedProblem", error);
  } catch (const InvalidArgument& error) {
    set_error("InvalidArgument", error);
  } catch (const TargetUnavailable& error) {
    set_error("TargetUnavailable", error);
  } catch (const CacheMiss& error) {
    set_error("CacheMiss", error, error.line(), error.target());
  } catch (const Error& error) {
    set_error("Error", error);
  }
}

}  // namespace

void translate_errors() {
  nb::register_exception_translator(translate);
}

}  // namespace shapejit::python
