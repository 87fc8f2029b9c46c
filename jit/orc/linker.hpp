#pragma once

#include <cstddef>
#include <string_view>

#include "jit/x86/arena.hpp"

namespace shapejit::orc {

struct LinkedObject {
  template <class Function>
  Function* entry() const {
    return code.function_at<Function>(entry_offset);
  }

  x86::CodeBlock code;
  std::size_t entry_offset = 0;
};

/// Links an object from specialize() into the code arena; LLVM keeps nothing of it. Throws
/// CompileError.
LinkedObject link(std::string_view object);

}  // namespace shapejit::orc
