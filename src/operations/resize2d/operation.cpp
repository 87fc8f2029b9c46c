#include "src/operations/resize2d/operation.hpp"

namespace shapejit {
namespace {

using layout::Sampling;

/// Positions are computed in f32, which has no fraction beyond this.
constexpr int64_t kLongestSide = 1 << 23;

SampledAxes::value_type sampled(int64_t inputs, int64_t outputs, std::optional<double> scale,
                                const Resize2d& op) {
  SampledAxes::value_type axis{
      .sampling = op.mode == Interpolation::nearest ? Sampling::nearest : Sampling::nearest_exact,
      .inputs = inputs,
      .outputs = outputs,
      .most_taps = 1,
      .scale = scale ? static_cast<float>(1 / *scale)
                     : static_cast<float>(inputs) / static_cast<float>(outputs)};
  if (op.mode != Interpolation::bilinear) return axis;
  // As in PyTorch, a side that keeps its length is copied whatever its scale.
  if (inputs == outputs) return {Sampling::nearest, inputs, outputs, 1};
  axis.sampling = op.align_corners ? Sampling::corners : Sampling::linear;
  axis.most_taps = std::min<int64_t>(inputs, 2);
  if (op.align_corners)
    axis.scale = outputs > 1 ? static_cast<float>(inputs - 1) / static_cast<float>(outputs - 1) : 0;
  return axis;
}

void check_scale(std::string_view field, std::optional<double> scale) {
  const double given = scale.value_or(1);
  require(given >= 1.0 / kLongestSide && given <= kLongestSide, field,
          "must be between 2^-23 and 2^23, got {}", given);
}

}  // namespace

void Operation<Resize2d>::validate(const Resize2d& op) {
  check_input(op);
  check_enum("mode", op.mode);
  check_range("x", {op.x.h, op.x.w}, 1, kLongestSide);
  check_range("size", {op.size.h, op.size.w}, 1, kLongestSide);
  require(!op.align_corners || op.mode == Interpolation::bilinear, "align_corners",
          "is only for mode=bilinear");
  check_scale("scale_h", op.scale_h);
  check_scale("scale_w", op.scale_w);
  check_output(op);
}

Resize2d Operation<Resize2d>::normalize(Resize2d op) {
  Resize2d unscaled = op;
  unscaled.scale_h = unscaled.scale_w = std::nullopt;
  const auto [height, width] = sampled_axes(unscaled);
  if (sampled_axes(op)[0].scale == height.scale) op.scale_h.reset();
  if (sampled_axes(op)[1].scale == width.scale) op.scale_w.reset();
  return with_normal_images(op);
}

SampledAxes Operation<Resize2d>::sampled_axes(const Resize2d& op) {
  return {sampled(op.x.h, op.size.h, op.scale_h, op), sampled(op.x.w, op.size.w, op.scale_w, op)};
}

NestProblem Operation<Resize2d>::nest(const Resize2d& op, const SharedFormula& formula,
                                      int64_t alignment) {
  // The largest of one tap is that tap, with the sign of a zero too.
  return sampling_nest(op.mode == Interpolation::bilinear ? Nest::Kind::sum : Nest::Kind::max, op,
                       formula, alignment);
}

}  // namespace shapejit
