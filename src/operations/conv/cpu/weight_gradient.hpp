// The gradient of the weights: the micro-kernel sums over pixels, with a row for each input channel
// and a column for each filter.
//
// A work item is a block of channels by a block of filters, with all their taps. Its sums stay in
// the thread's scratch while patches of x and dy pass, each staged there first. Small groups are
// taken as one bundle, whose sums between different groups are dropped. If there are few items, the
// patches are also cut into slices, whose sums are added in order.
#pragma once

#include "src/operations/conv/geometry.hpp"
#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "src/operations/conv2d/cpu/staging.hpp"

namespace shapejit::conv {

struct GradientBlocking {
  /// By the indices of its parts.
  struct Patch {
    int64_t images, depth, scanlines, pixels;
  };

  static std::string algorithm() { return "direct"; }
  std::string parameters() const;
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  bool is_depthwise() const { return geometry.group_inputs() * geometry.group_outputs() == 1; }
  /// Whole vectors of a depthwise layer's channels need no staging.
  bool reads_in_place() const {
    const auto is_modest = [](const Slide& slide) {
      return slide.taps <= 32 &&
             std::max({slide.stride, slide.dilation, slide.before, slide.after}) <= 1024;
    };
    return is_depthwise() && geometry.in.strides.c == 1 && geometry.out.strides.c == 1 &&
           geometry.in.c % vectors.lanes() == 0 && std::ranges::all_of(geometry.window, is_modest);
  }
  int64_t blocks() const { return bundles.count() * channels.count() * filters.count(); }
  int64_t items() const { return blocks() * slices; }
  int64_t patches() const {
    return images.count() * geometry.out.size[kDepth] * scanlines.count() * pixels.count();
  }
  int64_t patch_pixels() const { return images.part * scanlines.part * pixels.part; }
  int64_t taps() const { return product_of(geometry.kernel()); }

  /// With its padding.
  int64_t sums_row() const { return round_up(filters.part, vectors.lanes()); }
  int64_t sums_floats() const { return taps() * (is_depthwise() ? 1 : channels.part) * sums_row(); }
  int64_t panel() const {
    return is_depthwise() ? sums_row() : int64_t{panel_vectors} * vectors.lanes();
  }
  int64_t dy_floats() const { return round_up(filters.part, panel()) * patch_pixels(); }

  conv2d::StagedAxis staged(SpatialAxis axis) const {
    const Slide& slide = geometry.window[axis];
    return {(axis == kHeight ? scanlines : pixels).part, slide.taps, slide.stride, slide.dilation};
  }
  /// A patch of x, as it is staged.
  Images staged_x() const {
    const bool is_planar = !is_depthwise() && geometry.conv.layout == Layout::nchw;
    const bool is_dense = !is_depthwise() && (is_planar || channels.part < vectors.lanes());
    return {{images.part, is_dense ? channels.part : cpu::odd_multiple(channels.part, 16),
             staged(kHeight).extent, staged(kWidth).extent},
            is_planar ? Layout::nchw : Layout::nhwc};
  }

  Geometry geometry;
  x86::VectorType vectors;
  int panel_vectors;
  cpu::Partition bundles;            ///< Of the groups.
  cpu::Partition channels, filters;  ///< Of a whole bundle; one part if it has several groups.
  cpu::Partition images{}, scanlines{}, pixels{};
  int64_t slices = 1;
};

void add_pointwise_gradient_plans(const Geometry& geometry, x86::Isa isa, Plans& plans);

}  // namespace shapejit::conv
