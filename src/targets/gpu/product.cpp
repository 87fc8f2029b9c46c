#include "src/targets/gpu/product.hpp"

#include <algorithm>
#include <cmath>

#include "src/targets/gpu/cost_model.hpp"
#include "templates/chains.hpp"

namespace shapejit::gpu {
namespace {

/// As View::reach().
double reach_of_formula(const Product& product) {
  constexpr double kSlack = 256;
  double furthest = 0;
  if (!product.arithmetic.formula) return furthest;
  const View& y = product.y;
  const Nchw most = y.is_of_images ? Nchw{y.extents.n * product.samples, product.out_channels(),
                                          y.extents.h, y.extents.w}
                                   : Nchw{product.samples, y.extents.c, 1, y.extents.n};
  for (const Broadcast& operand : product.arithmetic.formula->operands) {
    double reach = (real(y.depth.extent) + 1) * std::abs(real(operand.depth_stride));
    for (const auto axis : {&Nchw::n, &Nchw::c, &Nchw::h, &Nchw::w})
      reach += (real(most.*axis) + (axis == &Nchw::n ? 0 : kSlack)) *
               std::abs(real(operand.strides.*axis));
    if (!operand.is_like_output) furthest = std::max(furthest, reach);
  }
  return furthest;
}

/// Those of a prelude's names that follow from the run-time extent, if there is one.
std::vector<std::string> varying_names(const Product& product) {
  if (!product.varies()) return {};
  // Each template has some of these counts.
  std::vector<std::string> names = {"kRowTiles", "kLoadedRows", "kTiles", "kWork"};
  const Varying axis = product.extents.varying;
  if (axis == Varying::w) names.emplace_back("kTilesW");
  if (axis == Varying::batch && product.y.sample_stride != 0) names.emplace_back("kSamples");
  for (const auto member : product.a.varying_members())
    names.push_back(fmt::format("A::{}", member));
  for (const auto member : product.y.varying_members())
    names.push_back(fmt::format("Y::{}", member));
  const SharedFormula& formula = product.arithmetic.formula;
  for (std::size_t i = 0; formula && axis != Varying::batch && i < formula->operands.size(); ++i) {
    const Broadcast& operand = formula->operands[i];
    if (operand.is_like_output) continue;
    if (operand.strides.n != 0) names.push_back(fmt::format("FormulaOperand{}::kStrideN", i));
    if (operand.depth_stride != 0) names.push_back(fmt::format("FormulaOperand{}::kStrideD", i));
    if (operand.strides.h != 0) names.push_back(fmt::format("FormulaOperand{}::kStrideH", i));
  }
  return names;
}

}  // namespace

int64_t Arithmetic::longest_fma_chain() const {
  // The error grows as the root of the length, and the bound for halves is four times that of f32.
  return in == DType::f32 ? kLongestChain : 16 * kLongestChain;
}

/// Tensor cores truncate where they add, so a sum of one sign loses up to 7e-9 of itself for each
/// term of its chain, or 4e-9 with bf16 factors. Rounding to bf16 leaves 1.5e-5 of its bound
/// unused, which is the square of its unit roundoff.
int64_t Arithmetic::longest_mma_chain() const {
  if (tf32) return 16384;
  if (out == DType::bf16) return in == DType::bf16 ? 4096 : 2048;
  return 512;
}

int64_t Product::out_access() const {
  View stored = y;
  if (groups == 1) stored.extents.c = columns();
  return stored.access_along_channels();
}

double Product::memory_bytes(int64_t slices) const {
  const double inputs = a.elements() * real(a.sample_stride != 0 ? samples : 1);
  const double weights = (b.windows ? b.elements() : real(b.rows() * b.taps() * b.extents.c)) *
                         real(b.sample_stride != 0 ? samples : 1);
  const double passes = 1 + (arithmetic.residual ? 1 : 0) + (arithmetic.beta != 0 ? 1 : 0);
  const double outputs = real(y.rows() * y.extents.c) * real(samples * slices);
  const auto moved = [&](const View& view, double bytes) {
    return view.is_in_workspace ? workspace_traffic(real(groups) * bytes) : real(groups) * bytes;
  };
  return moved(a, inputs * real(a.element_bytes)) + moved(b, weights * real(b.element_bytes)) +
         moved(y, outputs * (passes * real(y.element_bytes) +
                             real(arithmetic.formula_cost.bytes_per_output)));
}

bool has_narrow_stores(const Product& product, int64_t run) {
  return product.y.block == 1 && product.y.strides.c == 1 && product.columns() > 8 &&
         product.out_access() < run;
}

double Product::reach() const {
  return std::max({a.reach(samples, groups), b.reach(samples, groups), y.reach(samples, groups)});
}

cuda::Prelude Product::prelude(int64_t tap_depth, int64_t packed_bytes) const {
  // A script always counts in 64 bits.
  const double furthest =
      std::max({reach(), real(packed_bytes), extents.are_generic ? 0 : reach_of_formula(*this)});
  cuda::Prelude text(extents.are_wide || furthest > real(kMaxExtent),
                     {extents.are_generic, varying_names(*this)});
  define_epilogue(text, arithmetic.formula.get(), arithmetic.in, arithmetic.act, y, out_channels());
  declare_types(text, arithmetic.in, arithmetic.out);
  text.fixed_bool("kTf32", arithmetic.tf32)
      .fixed_int("kLongestFmaChain", arithmetic.longest_fma_chain())
      .fixed_int("kLongestMmaChain", arithmetic.longest_mma_chain())
      .variable_bool("kBias", arithmetic.bias)
      .variable_bool("kResidual", arithmetic.residual)
      .variable_float("kAlpha", arithmetic.alpha)
      .variable_float("kBeta", arithmetic.beta)
      .variable_index("kSamples", samples)
      .variable_index("kGroups", groups)
      .variable_index("kOutChannels", out_channels())
      .variable_int("kOutPadding", out_padding())
      .variable_index("kTapDepth", tap_depth)
      .fixed_index("kSliceStride", slice_stride)
      .fixed_bool("kPacked", !packed_b.empty());
  return text;
}

}  // namespace shapejit::gpu
