#pragma once

#include "jit/nvrtc/function.hpp"
#include "jit/nvrtc/prelude.hpp"
#include "src/gpu/cost_model.hpp"
#include "src/transpose/cuda/walks.hpp"

namespace shapejit::transpose {

/// One launch of templates/cuda/transpose.cu, which makes one move.
struct Launch {
  enum class Way : std::uint8_t { direct, staged, throttled };

  Launch(Box whole, Way way, const gpu::Architecture& architecture)
      : box(std::move(whole)),
        staged(way != Way::direct),
        throttled(way == Way::throttled),
        walks(box, staged),
        gpu(architecture) {}

  bool fits() const;
  cuda::LaunchShape shape() const;
  cuda::Prelude prelude() const;
  double estimated_seconds() const;

  Box box;
  bool staged, throttled;
  Walks walks;
  gpu::Architecture gpu;
};

}  // namespace shapejit::transpose
