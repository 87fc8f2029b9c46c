#include <algorithm>
#include <set>

#include "src/operations/conv/cpu/weight_gradient.hpp"
#include "src/operations/conv/planners.hpp"
#include "templates/chains.hpp"

namespace shapejit::conv {
namespace {

using x86::kFloatBytes;

/// A patch is one chain. It is squarish if its windows overlap, so that little is staged twice.
void choose_patches(GradientBlocking& b) {
  constexpr int64_t kWidthOfASquarishPatch = 16;
  constexpr int64_t kItemsToShare = 8;
  constexpr int64_t kLeastPatchesOfASlice = 16;
  const Volumes& dy = b.geometry.out;
  const bool is_tall = b.geometry.window[kHeight].taps > 1 && dy.size[kHeight] > 2;
  const int64_t widest = is_tall ? 2 * kWidthOfASquarishPatch : kLongestChain;
  b.pixels = cpu::cut(dy.size[kWidth], widest, 1);
  b.scanlines = cpu::cut(dy.size[kHeight], kLongestChain / b.pixels.part, 1);
  b.images = cpu::cut(dy.n, kLongestChain / (b.scanlines.part * b.pixels.part), 1);
  b.slices = std::max<int64_t>(
      std::min(kItemsToShare / b.blocks(), b.patches() / kLeastPatchesOfASlice), 1);
}

}  // namespace

std::string GradientBlocking::parameters() const {
  return fmt::format("groups={} block={}x{} panel={}", bundles.part, channels.part, filters.part,
                     panel());
}

cpu::Cycles GradientBlocking::estimate() const {
  constexpr double kCyclesOfAnItem = 400;
  const cpu::Costs& costs = cpu::costs();
  const Sizes kernel = geometry.kernel();
  const double visits = real(geometry.out.elements() / geometry.out.c) / real(patch_pixels()) *
                        bundles.real_count() * channels.real_count() * filters.real_count();
  const double row_of_taps =
      is_depthwise()
          ? real(patch_pixels() * sums_row() / vectors.lanes()) * real(kernel[kWidth] + 1) / 2
          : cpu::product_cycles({kernel[kWidth], channels.part, sums_row(), patch_pixels(),
                                 panel_vectors, x86::Multiply::floats, 0, false},
                                vectors);
  const double staged =
      (real(kernel[kDepth]) * real(staged_x().span()) + real(dy_floats())) * kFloatBytes;
  const double sums = real(sums_floats()) * kFloatBytes;
  const double tensors = real(geometry.in.elements() + geometry.out.elements()) * kFloatBytes;
  return {visits * real(kernel[kDepth] * kernel[kHeight]) * row_of_taps,
          visits * ((reads_in_place() ? 0 : staged * costs.staged_byte) +
                    cpu::fetch_cycles(staged, tensors)) +
              real(items()) * (kCyclesOfAnItem + sums * costs.transposed_output / kFloatBytes),
          visits * cpu::fetch_cycles(sums, sums + staged)};
}

Plans plan_weight_gradient_on_cpu(const Geometry& geometry, const Machine& machine) {
  const x86::Isa isa = machine.isa();
  const x86::VectorType vectors(isa);
  const int64_t inputs = geometry.group_inputs();
  const int64_t outputs = geometry.group_outputs();
  const int64_t groups = geometry.conv.groups;
  const int64_t taps = product_of(geometry.kernel());
  Plans plans;
  std::set<std::string> seen;
  const auto add = [&](GradientBlocking b) {
    choose_patches(b);
    if (seen.insert(b.parameters()).second) plans.push_back(cpu::plan_of(b));
  };
  if (inputs * outputs == 1) {
    for (const int64_t most : {32, 64, 128}) {
      const int64_t part = cpu::cut(groups, most, vectors.lanes()).part;
      add({geometry, vectors, 1, {groups, part}, {part, part}, {part, part}});
    }
    return plans;
  }
  add_pointwise_gradient_plans(geometry, isa, plans);
  const auto is_unpadded = [](const Slide& slide) { return slide.before + slide.after == 0; };
  if (taps == 1 && std::ranges::all_of(geometry.window, is_unpadded) &&
      geometry.in.size != geometry.out.size && geometry.in.elements() > 0)
    std::ranges::move(plan_without_skipped_pixels(geometry, machine), std::back_inserter(plans));
  const int64_t bundle =
      std::clamp<int64_t>(inputs > 64 ? 1 : vectors.lanes() / outputs, 1, groups);
  const int widest = static_cast<int>(
      std::min<int64_t>(ceil_div(outputs, vectors.lanes()), isa == x86::Isa::avx2 ? 3 : 4));
  for (int panel_vectors = std::min(widest, 2); panel_vectors <= widest; ++panel_vectors) {
    const int64_t panel = int64_t{panel_vectors} * vectors.lanes();
    for (const int64_t most_filters : {64, 128, 256}) {
      for (const int64_t sums :
           {cpu::l2_bytes() / 16 / kFloatBytes, cpu::l2_bytes() / 3 / kFloatBytes}) {
        const cpu::Partition filters = cpu::cut(bundle * outputs, most_filters, panel);
        const int64_t most_channels =
            bundle > 1 ? bundle * inputs : std::clamp<int64_t>(sums / taps / filters.part, 16, 256);
        add({geometry,
             vectors,
             panel_vectors,
             {groups, bundle},
             cpu::cut(bundle * inputs, most_channels, 16),
             filters});
      }
    }
  }
  return plans;
}

}  // namespace shapejit::conv
