#pragma once

#include <functional>

#include "shapejit/runtime.hpp"
#include "src/core/plan.hpp"

namespace shapejit {

struct Built {
  const Plan* plan;
  Code code;
  Kernel kernel;
};

/// Builds the likeliest of the ranked plans, times them on this machine, and returns the fastest
/// whose result is right. `build` is called from several threads at once.
Built fastest_of(const Problem& problem, const Target& target, const Plans& ranked,
                 const TuneOptions& options, const std::function<Built(const Plan&)>& build);

}  // namespace shapejit
