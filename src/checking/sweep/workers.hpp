// Checks problems in child processes. A stray access ends a process, or spoils its CUDA context.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "src/checking/sweep/checker.hpp"

namespace shapejit::sweep {

struct Fault {
  Problem problem;
  std::string plan;  ///< Empty if the problem failed before it had one.
  std::string message;
};

struct Tally {
  std::int64_t problems = 0, kernels = 0;
};

struct Campaign {
  /// The process must not have used CUDA, which does not survive a fork. Throws TargetUnavailable.
  Tally run() const;

  Rules rules;
  std::int64_t count;
  std::function<Problem(std::int64_t index)> problem_at;
  /// Returns whether to go on.
  std::function<bool(const Fault&)> on_fault;
  int jobs = 1;
  std::function<void(const Tally&)> on_progress = [](const Tally& /*so_far*/) {};
};

/// The fault of a problem as small as can be found that fails in a like plan.
Fault shrunk(const Fault& fault, Rules rules);

}  // namespace shapejit::sweep
