// A convolution on the CPU as calls of conv2d's kernels.
//
// The images of a call are a run of slices along the depth, and the batch takes the place of a
// depth that the layer lacks. For each run, every sublayer adds one tap of the depth after another,
// while the run is in cache. They add up in y itself if they can, and else in sums that the threads
// have in common, which a finisher takes to y. Slices that are too large for the cache are cut into
// bands of rows.
#pragma once

#include <map>

#include "src/core/plan.hpp"
#include "src/operations/conv/phases.hpp"
#include "src/targets/cpu/finisher.hpp"
#include "templates/x86/sliding_axis.hpp"

namespace shapejit::conv {

struct CpuSublayers {
  /// What tells the code of one call from that of another.
  struct Variety {
    auto operator<=>(const Variety&) const = default;

    decltype(Phase().kind()) height, width;
    int64_t slices;
    bool is_first, is_last;  ///< Among the taps of the depth.
  };

  /// Calls visit(phase of the height, phase of the width), for the rows of one band.
  template <class Visit>
  void for_each_plane_of(int64_t band, const Visit& visit) const {
    for (const Phase& height : phases.along[kHeight]) {
      if (band * band_rows >= height.outputs) continue;
      for (const Phase& width : phases.along[kWidth]) visit(rows_of(height, band), width);
    }
  }
  template <class Visit>
  void for_each_plane(const Visit& visit) const {
    for (int64_t band = 0; band < bands(); ++band) for_each_plane_of(band, visit);
  }
  int64_t bands() const;
  Phase rows_of(const Phase& height, int64_t band) const;

  /// Where the calls of a run leave their results.
  Volumes target() const {
    return has_own_sums ? phases.room_for_sums(geometry, 1, run) : geometry.out;
  }

  Geometry geometry;
  Phases phases;
  x86::VectorType vectors;
  bool has_own_sums;
  int64_t run;  ///< Slices at the borders, and those that are left over, go one at a time.
  int64_t band_rows = kMaxExtent;  ///< Of each phase.
  std::map<Variety, std::shared_ptr<const Plan>> calls{};
  std::string packed_format{};
};

inline x86::SlidingAxis axis_of(const Phase& phase) {
  const Slide& slide = phase.slide;
  return {phase.outputs, slide.taps, slide.stride, slide.dilation, slide.before, phase.inputs};
}

/// For one sample of y, whose slices it takes as images.
cpu::Finisher finisher_of_slices(const Geometry& geometry, const x86::Epilogue& epilogue,
                                 const cpu::Finisher::Sums& sums);

std::unique_ptr<Executable> load_sublayers(const CpuSublayers& sublayers, Listings* listings);

}  // namespace shapejit::conv
