#pragma once

#include "src/verify/trial.hpp"

namespace shapejit::bench {

/// Nothing but independent f32 FMAs, on one thread. Timed beside a problem, it shows how near the
/// hardware's limit the contenders are at that moment's clock.
struct FmaLoop {
  verify::Launch launch;
  double products;
};

FmaLoop make_fma_loop(const Target& target);

}  // namespace shapejit::bench
