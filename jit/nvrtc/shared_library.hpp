#pragma once

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <climits>
#include <string>
#include <string_view>
#include <vector>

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
  /// Opens the first of the files that it can.
  SharedLibrary(const std::vector<std::string>& files, std::string_view what,
                std::string_view remedy)
      : what_(what) {
    std::string first_error;
    for (const std::string& file : files) {
      handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) return;
      if (first_error.empty()) first_error = dlerror();
    }
    throw TargetUnavailable("target", fmt::format("no {} ({}); {}", what, first_error, remedy));
  }

  /// Opens a library of the same folder, if there is one. This one then finds it by its bare name.
  void open_neighbour(const std::string& name) const {
    std::array<char, PATH_MAX> folder{};
    dlinfo(handle_, RTLD_DI_ORIGIN, folder.data());
    dlopen(fmt::format("{}/{}", folder.data(), name).c_str(), RTLD_NOW | RTLD_LOCAL);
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
  void* handle_ = nullptr;
  std::string_view what_;
};

}  // namespace shapejit::cuda
