// Every convolution as forward ones.
//
// Along an axis, the outputs of a transposed convolution that are a stride apart use the same taps.
// They are a phase, which is an ordinary convolution with those taps alone. A sublayer has one
// phase of each axis. A forward layer is its own only sublayer.
#pragma once

#include "src/operations/conv/geometry.hpp"

namespace shapejit::conv {

struct Phase {
  /// Phases of one kind differ only in where their operands are.
  auto kind() const {
    return std::array{outputs, inputs, slide.taps, slide.before, slide.after, merged};
  }

  int64_t first_output = 0, outputs = 0;
  int64_t first_input = 0, inputs = 0;
  Slide slide{};
  int64_t start = 0;  ///< Of its first window among all the inputs, which may be outside them.
  /// Among the layer's taps.
  int64_t first_tap = 0, tap_step = 1;
  /// So many neighbouring phases, whose taps follow on from these, are taken as further filters.
  int64_t merged = 1;
  /// It reads or writes nothing, and has made-up extents. So packed weights suit any input.
  bool is_idle = false;
};

using Sublayer = std::array<Phase, kAxes>;

struct Phases {
  /// Throws UnsupportedProblem if they are too many.
  Phases(const Geometry& geometry, bool merges);
  /// Whether merging along the width is possible, and could pay.
  static bool may_merge(const Geometry& geometry);

  /// The f32 sums of some slices of y, for sublayers that cannot write to y itself. Merged ones
  /// reach past both ends of a scanline.
  Volumes room_for_sums(const Geometry& geometry, int64_t n, int64_t slices) const;

  std::array<std::vector<Phase>, kAxes> along;
  Sizes output_step{1, 1, 1};
  /// Whether some outputs are in no phase, so that their sums are empty.
  std::array<bool, kAxes> has_gaps{};
  bool are_merged;
  int64_t margin = 0;  ///< The pixels of the sums before a scanline's first.
};

/// Where a sublayer's weights are. Filter k of merged phase i is i * merged_step further on.
struct SublayerFilters : Filters {
  SublayerFilters(const Geometry& geometry, const Sublayer& sublayer);

  int64_t merged_step;
};

Sizes firsts_of(const Sublayer& sublayer, int64_t Phase::* first);

}  // namespace shapejit::conv
