// Plans that pass an operand through the workspace, with a copy before or after their own kernel.
#pragma once

#include "src/core/machine.hpp"
#include "src/core/plan.hpp"

namespace shapejit {

/// A kernel from its first input to its output. That of a result may also read the epilogue's
/// operands.
struct Copy {
  std::size_t slot;  ///< The operand's, among a Call's pointers.
  const char* word;  ///< Follows the plan's name.
  int64_t bytes;     ///< Of the operand in the workspace.
  Plans candidates;  ///< The fastest is used.
};

/// `plans` take that operand as it lies in the workspace.
Plans with_copy(Plans plans, Copy copy, const Machine& machine);

}  // namespace shapejit
