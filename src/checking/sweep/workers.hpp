// Runs checks in child processes. A stray access ends a process, or spoils its CUDA context.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "src/checking/sweep/checker.hpp"

namespace shapejit::sweep {

struct Fault {
  std::string subject;  ///< A problem's line or a graph's text; empty if drawing that failed.
  std::string plan;     ///< Empty if it failed before it had one.
  std::string message;
};

struct Tally {
  std::int64_t trials = 0, kernels = 0;
};

struct Campaign {
  /// The process must not have used CUDA, which does not survive a fork. Throws TargetUnavailable.
  Tally run() const;

  Rules rules;
  std::int64_t count;
  /// Runs only in a child, as even drawing a problem may use CUDA. It returns what is wrong with a
  /// problem or graph; empty if nothing is.
  std::function<std::string(const Checker& checker, std::int64_t index)> check;
  /// Returns whether to go on.
  std::function<bool(const Fault&)> on_fault;
  int jobs = 1;
  std::function<void(const Tally&)> on_progress = [](const Tally& /*so_far*/) {};
};

/// The fault of a problem as small as can be found that fails in a like plan.
Fault shrunk(const Fault& fault, Rules rules);

}  // namespace shapejit::sweep
