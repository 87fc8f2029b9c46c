// What the two sources that include LLVM share.
#pragma once

#include <llvm/Support/Error.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>
#include <utility>

#include "shapejit/error.hpp"

namespace shapejit::orc {

/// The one symbol that a specialized object defines.
constexpr const char* kEntrySymbol = "shapejit_kernel";

inline void initialize_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
}

inline void check(llvm::Error error) {
  if (error) throw CompileError("", "LLVM failed: " + llvm::toString(std::move(error)));
}

template <class Value>
Value value_of(llvm::Expected<Value> expected) {
  check(expected.takeError());
  return std::forward<Value>(*expected);
}

}  // namespace shapejit::orc
