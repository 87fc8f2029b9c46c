// A ring of stages in shared memory, with two mbarriers for each.
#pragma once

#include "templates/cuda/common/ptx.cuh"

// A place in a Ring, which has kStages, kStageBytes, kOffset and kBarrierOffset. It counts, since
// dividing a step's number would lengthen the chain of scalar instructions that every step waits
// for.
template <class Ring>
struct SlotOf {
  DEVICE u32 stage() const { return shared_memory() + Ring::kOffset + index * Ring::kStageBytes; }
  DEVICE u32 filled() const { return shared_memory() + Ring::kBarrierOffset + index * 16; }
  DEVICE u32 emptied() const { return filled() + 8; }

  DEVICE void advance() {
    const bool wraps = index == Ring::kStages - 1;
    index = wraps ? 0 : index + 1;
    parity ^= wraps;
  }

  u32 index = 0;
  u32 parity = 0;  // Of its mbarriers' phase.
};
