#pragma once

#include <dlfcn.h>
#include <fmt/core.h>

#include <string_view>

#include "shapejit/error.hpp"

// Two steps, so that a name which cuda.h redefines (cuMemAlloc is cuMemAlloc_v2) is expanded first.
#define SHAPEJIT_QUOTE(text) #text
#define SHAPEJIT_SYMBOL_NAME(function) SHAPEJIT_QUOTE(function)

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name being declared.
/// Declares a member, named like the function, that points to it in the member `library`.
#define SHAPEJIT_IMPORT(function)  \
  decltype(&::function) function = \
      library.find<decltype(&::function)>(SHAPEJIT_SYMBOL_NAME(function))
// NOLINTEND(bugprone-macro-parentheses)

namespace shapejit::cuda {

/// A library opened at run time, so that one build also serves the machines that lack it. It stays
/// open: handles in static variables may outlive everything else.
class SharedLibrary {
 public:
  SharedLibrary(const char* file, std::string_view what, std::string_view remedy)
      : handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)), what_(what) {
    if (handle_ == nullptr) {
      throw TargetUnavailable("target", fmt::format("no {} ({}); {}", what, dlerror(), remedy));
    }
  }

  template <class Function>
  Function find(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) {
      throw TargetUnavailable("target", fmt::format("the {} is too old: it lacks {}", what_, name));
    }
    return reinterpret_cast<Function>(symbol);
  }

 private:
  void* handle_;
  std::string_view what_;
};

}  // namespace shapejit::cuda
