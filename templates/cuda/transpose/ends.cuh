// L2 is slow over a sector whose parts come from two blocks. So where tiles cut y's runs within
// sectors, they may overlap, and each then stores only the sectors that it has whole.
#pragma once

#include "templates/cuda/transpose/walks.cuh"

// Whether the tile has the start of y's runs, and their end. One that does not overlap has both.
struct Ends {
  DEVICE explicit Ends(u32 block) {
    if constexpr (kLastOverlappedStep > 0) {
      const Index along = corner(block, Tiles{}, Steps{}, LastSteps{}, OverlappedAxis{});
      has_start = along == 0;
      has_end = along == kLastOverlappedStep;
    }
  }

  // `position` is the element's in the tile's run.
  DEVICE bool has_sector_of(const Element* element, int position) const {
    const int least = has_start ? -32 : 0;
    const u32 range = kStoredElements * kElementBytes - (has_end ? 0 : 32) - least;
    return kLastOverlappedStep == 0 ||
           position * kElementBytes - misalignment(element, 32) - least <= range;
  }

  bool has_start = true, has_end = true;
};
