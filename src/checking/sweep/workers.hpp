// Runs checks in child processes. A stray access ends a process, or spoils its CUDA context.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "src/checking/sweep/checker.hpp"

namespace shapejit::sweep {

struct Fault {
  std::int64_t index;
  std::string plan;  ///< Empty if it failed before it had one.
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
  /// Runs in a child. It returns what is wrong with a problem or graph; empty if nothing is.
  std::function<std::string(const Checker& checker, std::int64_t index)> check;
  /// Returns whether to go on.
  std::function<bool(const Fault&)> on_fault;
  int jobs = 1;
  std::function<void(const Tally&)> on_progress = [](const Tally& /*so_far*/) {};
};

/// A problem as small as can be found that fails in a like plan, and its fault.
std::pair<Problem, Fault> shrunk(const Problem& problem, const Fault& fault, Rules rules);

}  // namespace shapejit::sweep
