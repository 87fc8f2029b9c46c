#include "src/operations/pool2d/operation.hpp"

#include <numeric>

namespace shapejit {
namespace {

using layout::Sampling;
using SampledAxis = SampledAxes::value_type;

/// One axis's part of the fields.
struct Sliding {
  int64_t reach() const { return (kernel - 1) * dilation + 1; }

  int64_t inputs, kernel, stride, dilation, before, after;
};

std::array<Sliding, 2> sliding_of(const Pool2d& op) {
  const Size2d kernel = op.kernel.value();
  const Size2d stride = op.stride.value_or(kernel);
  return {{{op.x.h, kernel.h, stride.h, op.dilation.h, op.pad.top, op.pad.bottom},
           {op.x.w, kernel.w, stride.w, op.dilation.w, op.pad.left, op.pad.right}}};
}

int64_t outputs_of(const Sliding& axis, bool rounds_up) {
  const int64_t spare = axis.inputs + axis.before + axis.after - axis.reach();
  if (!rounds_up) return (spare + axis.stride) / axis.stride;
  // A last window that would start past the image is left out.
  return std::min(ceil_div(spare + axis.stride, axis.stride),
                  ceil_div(axis.inputs + axis.before, axis.stride));
}

void check_sliding_axis(const Sliding& axis, bool rounds_up) {
  check_range("kernel", {axis.kernel}, 1);
  check_range("stride", {axis.stride}, 1);
  check_range("dilation", {axis.dilation}, 1);
  check_range("pad", {axis.before, axis.after}, 0);
  const int64_t padded = axis.inputs + axis.before + axis.after;
  require(padded <= kMaxExtent, "pad", "a padded side of {} is past the limit of {}", padded,
          kMaxExtent);
  require(outputs_of(axis, rounds_up) > 0, "kernel",
          "it spans {} pixels, more than the padded side of {}; shrink it or add pad", axis.reach(),
          padded);
  const bool may_miss = std::max(axis.before, axis.after) >= axis.reach() ||
                        (axis.before > 0 && axis.dilation > axis.inputs);
  require(!may_miss, "pad", "a window could lie wholly in the padding; use less of it");
}

SampledAxis windows_of(const Sliding& axis, const Pool2d& op) {
  return {.sampling = Sampling::window,
          .inputs = axis.inputs,
          .outputs = outputs_of(axis, op.ceil),
          .most_taps = std::min(axis.kernel, ceil_div(axis.inputs, axis.dilation)),
          .kernel = axis.kernel,
          .stride = axis.stride,
          .dilation = axis.dilation,
          .pad = axis.before,
          .averages = op.kind == Reduction::mean,
          .counted_first = op.count_pad ? -axis.before : 0,
          .counted_end = axis.inputs + (op.count_pad ? axis.after : 0)};
}

SampledAxis adapted(int64_t inputs, int64_t outputs, const Pool2d& op) {
  const int64_t even = inputs / outputs;
  if (inputs % outputs == 0) return windows_of({inputs, even, even, 1, 0, 0}, op);
  return {.sampling = Sampling::adaptive,
          .inputs = inputs,
          .outputs = outputs,
          .most_taps = ceil_div(inputs + outputs - std::gcd(inputs, outputs), outputs),
          .averages = op.kind == Reduction::mean};
}

bool has_pad(const Pool2d& op) {
  return (op.pad.top | op.pad.left | op.pad.bottom | op.pad.right) != 0;
}

}  // namespace

void Operation<Pool2d>::validate(const Pool2d& op) {
  check_input(op);
  check_enum("kind", op.kind);
  if (op.size) {
    check_range("size", {op.size->h, op.size->w}, 1);
    require(!op.kernel && !op.stride && op.dilation.h == 1 && op.dilation.w == 1 && !has_pad(op) &&
                !op.ceil,
            "size", "decides the windows, so it takes no kernel, stride, dilation, pad or ceil");
  } else {
    require(op.kernel.has_value(), "kernel", "is missing; pool2d needs it, or else size");
    for (const Sliding& axis : sliding_of(op)) check_sliding_axis(axis, op.ceil);
  }
  check_output(op);
}

Pool2d Operation<Pool2d>::normalize(Pool2d op) {
  if (to_text(op.stride) == to_text(op.kernel)) op.stride.reset();
  op.count_pad = op.count_pad && op.kind == Reduction::mean && has_pad(op);
  return with_normal_images(op);
}

SampledAxes Operation<Pool2d>::sampled_axes(const Pool2d& op) {
  if (op.size) return {adapted(op.x.h, op.size->h, op), adapted(op.x.w, op.size->w, op)};
  const auto [height, width] = sliding_of(op);
  return {windows_of(height, op), windows_of(width, op)};
}

NestProblem Operation<Pool2d>::nest(const Pool2d& op, const SharedFormula& formula,
                                    int64_t alignment) {
  return sampling_nest(op.kind == Reduction::max ? Nest::Kind::max : Nest::Kind::sum, op, formula,
                       alignment);
}

}  // namespace shapejit
