#pragma once

#include <memory>
#include <string_view>

namespace shapejit::orc {

/// An object from specialize(), linked into this process for as long as a copy of this lives.
class LinkedObject {
 public:
  /// Runs no compiler. Throws CompileError.
  explicit LinkedObject(std::string_view object);

  template <class Function>
  Function* entry() const {
    return reinterpret_cast<Function*>(entry_);
  }

 private:
  std::shared_ptr<void> session_;
  void* entry_;
};

}  // namespace shapejit::orc
