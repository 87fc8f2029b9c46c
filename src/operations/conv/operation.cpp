#include "src/operations/conv/operation.hpp"

#include <algorithm>
#include <cmath>

#include "src/operations/conv/planners.hpp"
#include "src/targets/gpu/templates.hpp"

namespace shapejit {
namespace {

using conv::Geometry;
using conv::kAxes;
using conv::Volumes;

/// By pass and then rank, but without conv2d.
constexpr std::string_view kNames[] = {"conv1d",
                                       "conv3d",
                                       "conv_transpose1d",
                                       "conv_transpose2d",
                                       "conv_transpose3d",
                                       "conv1d_backward_data",
                                       "conv2d_backward_data",
                                       "conv3d_backward_data",
                                       "conv1d_backward_weights",
                                       "conv2d_backward_weights",
                                       "conv3d_backward_weights"};

bool all_agree(const std::vector<int64_t>& sizes) {
  return std::ranges::adjacent_find(sizes, std::not_equal_to()) == sizes.end();
}

void check_sizes(std::string_view field, const std::vector<int64_t>& sizes, std::size_t rank,
                 int64_t least) {
  const bool is_pad = field == "pad";
  require(sizes.size() == 1 || sizes.size() == rank || (is_pad && sizes.size() == 2 * rank), field,
          "expected one number, or {} for each of the {} axes; got {}",
          is_pad ? "one or two" : "one", rank, sizes.size());
  for (const int64_t size : sizes) check_range(field, {size}, least);
}

void check_fields(const Conv& op) {
  check_enum("pass", op.pass);
  check_enum("layout", op.layout);
  check_enum("w_layout", op.w_layout);
  check_enum("algo", op.algo);
  check_epilogue(op);
  require(op.x.size() >= 3 && op.x.size() <= 2 + kAxes, "x",
          "expected N, C and one to three extents, got {} numbers", op.x.size());
  require(!Operation<Conv>::name_of(op).empty(), "x", "a forward layer of images is a Conv2d");
  require(channel_block(op.layout) == 1, "layout", "expected nchw or nhwc, got {}",
          to_text(op.layout));
  const std::size_t rank = op.x.size() - 2;
  for (std::size_t i = 0; i < op.x.size(); ++i) check_range("x", {op.x[i]}, i == 0 ? 0 : 1);
  check_range("k", {op.k}, 1);
  check_sizes("kernel", op.kernel, rank, 1);
  check_sizes("stride", op.stride, rank, 1);
  check_sizes("dilation", op.dilation, rank, 1);
  check_sizes("pad", op.pad, rank, 0);
  check_sizes("output_pad", op.output_pad, rank, 0);
  check_range("groups", {op.groups}, 1);
  require(op.x[1] % op.groups == 0 && op.k % op.groups == 0, "groups",
          "{} must divide both the {} input and the {} output channels", op.groups, op.x[1], op.k);
  view_axes("x_strides", op.x, op.x_strides);
  view_axes("y_strides", op.x, op.y_strides);
  const conv::Sizes kernel = conv::sizes_of(op.kernel, rank, 1);
  check_size("kernel", {op.per_sample ? op.x[0] : 1, op.k, op.x[1] / op.groups, kernel[0],
                        kernel[1], kernel[2]});
}

void check_fields_of_pass(const Conv& op) {
  const auto refuse_if = [&](bool is_given, std::string_view field) {
    require(!is_given, field, "{} has none", Operation<Conv>::name_of(op));
  };
  refuse_if(op.pass != ConvPass::transposed && std::ranges::max(op.output_pad) > 0, "output_pad");
  refuse_if(op.pass >= ConvPass::backward_data && op.x_slope != 1, "x_slope");
  require(std::isfinite(static_cast<float>(op.x_slope)), "x_slope", "must be finite in f32");
  if (op.pass != ConvPass::backward_weights) return;
  refuse_if(op.bias, "bias");
  refuse_if(op.residual, "residual");
  refuse_if(op.act != Activation::none, "act");
}

void check_window(const Geometry& geometry) {
  const bool is_transposed = geometry.conv.pass == ConvPass::transposed;
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    const conv::Slide& slide = geometry.window[axis];
    const int64_t wide = (is_transposed ? geometry.y() : geometry.x()).size[axis];
    const int64_t padded = wide + slide.before + slide.after;
    require(wide >= 1, "pad", "{} and {} take all of the {} outputs along an axis", slide.before,
            slide.after, padded);
    require(padded <= kMaxExtent, is_transposed ? "stride" : "pad",
            "an axis has {} pixels with its padding, past the limit of {}", padded, kMaxExtent);
    require(slide.reach() <= padded, "kernel",
            "it spans {}, more than a padded axis of {}; shrink it or add pad", slide.reach(),
            padded);
  }
}

std::vector<int64_t> normal_strides(const Volumes& volumes, const Conv& op) {
  const auto strides = [&](const Volumes& own) { return strides_of(own.axes(op.x.size() - 2)); };
  const Volumes dense =
      Volumes::dense(volumes.n, volumes.c, volumes.size, op.layout == Layout::nhwc);
  return strides(volumes) == strides(dense) ? std::vector<int64_t>() : strides(volumes);
}

}  // namespace

std::string conv::write_sizes(const std::vector<int64_t>& sizes, bool may_join) {
  return may_join && !sizes.empty() && all_agree(sizes) ? to_text(sizes[0]) : shape_text(sizes);
}

std::string conv::write_pad(const Conv& op) {
  const auto middle = op.pad.begin() + std::ssize(op.pad) / 2;
  if (op.pad.size() + 4 != 2 * op.x.size()) return write_sizes(op.pad, true);
  return std::equal(op.pad.begin(), middle, middle) ? write_sizes({middle, op.pad.end()}, true)
                                                    : to_text(op.pad);
}

Plans conv::plan(const Geometry& geometry, const Machine& machine) {
  const Conv& op = geometry.conv;
  if (op.per_sample) return plan_each_sample(geometry, machine);
  if (op.pass == ConvPass::backward_weights) {
    return machine.is_cuda() ? plan_weight_gradient_on_cuda(geometry, machine)
                             : plan_weight_gradient_on_cpu(geometry, machine);
  }
  Plans plans;
  if (op.x_slope != 1) plans = plan_with_activated_copy(geometry, machine);
  if (machine.is_cuda()) {
    std::ranges::move(plan_on_cuda(geometry, machine), std::back_inserter(plans));
  } else if (plans.empty()) {
    plans = plan_on_cpu(geometry, machine.isa());
  }
  require<UnsupportedProblem>(!plans.empty(), "x",
                              "the output needs more blocks than one launch has; split the batch");
  return plans;
}

Names Operation<Conv>::names() {
  return kNames;
}

Conv Operation<Conv>::named(std::string_view name) {
  return {.pass = static_cast<ConvPass>((std::ranges::find(kNames, name) - kNames + 1) / kAxes)};
}

std::string_view Operation<Conv>::name_of(const Conv& op) {
  const int64_t rank = std::ssize(op.x) - 2;
  if (rank < 1 || rank > kAxes) return {};
  if (op.pass == ConvPass::forward) return rank == 2 ? "" : kNames[rank / kAxes];
  return kNames[static_cast<int64_t>(op.pass) * kAxes + rank - 2];
}

void Operation<Conv>::validate(const Conv& op) {
  check_fields(op);
  check_fields_of_pass(op);
  const Geometry geometry(op);
  check_window(geometry);
  const auto check = [&](const Volumes& volumes, std::string_view size_field,
                         std::string_view view_field, bool is_written) {
    check_size(size_field,
               {volumes.n, volumes.c, volumes.size[0], volumes.size[1], volumes.size[2]});
    is_written ? check_output_view(view_field, volumes.axes(geometry.rank))
               : check_input_view(view_field, volumes.axes(geometry.rank));
  };
  check(geometry.x(), "x", "x_strides", op.pass == ConvPass::backward_data);
  check(geometry.y(), "k", "y_strides", op.pass < ConvPass::backward_data);
}

Conv Operation<Conv>::normalize(Conv op) {
  const Geometry geometry(op);
  op.x_strides = normal_strides(geometry.x(), op);
  op.y_strides = normal_strides(geometry.y(), op);
  op.kernel.clear();
  op.dilation.clear();
  for (const conv::Slide& slide : std::span(geometry.window).last(geometry.rank)) {
    op.kernel.push_back(slide.taps);
    op.dilation.push_back(slide.dilation);
  }
  const bool has_one_tap = conv::product_of(geometry.kernel()) == 1;
  if (has_one_tap) op.flip = false;
  if (has_one_tap || geometry.weight_axes()[1].extent == 1) op.w_layout = WeightLayout::oihw;
  normalize_epilogue(op);
  return op;
}

OperandTable Operation<Conv>::operands(const Conv& op) {
  const Geometry geometry(op);
  const DType out = op.out_dtype.value_or(op.dtype);
  const std::vector<Axis> x = geometry.x().axes(geometry.rank);
  const std::vector<Axis> y = geometry.y().axes(geometry.rank);
  std::vector<Axis> w = geometry.weight_axes();
  if (op.per_sample) w.insert(w.begin(), {op.x[0], geometry.weight_count()});
  if (op.pass == ConvPass::backward_weights)
    return {input("x", op.dtype, x), input("dy", op.dtype, y), output("dw", out, w)};
  const OperandInfo weights = input("w", op.dtype, w, !op.per_sample);
  if (op.pass == ConvPass::backward_data)
    return {input("dy", op.dtype, y), weights, output("dx", out, x)};
  return {input("x", op.dtype, x), weights, output("y", out, y)};
}

EpilogueOutput Operation<Conv>::epilogue_output(const Conv& op) {
  const Geometry geometry(op);
  EpilogueOutput result(geometry.out.axes(geometry.rank));
  result.channel_axis = 1;
  return result;
}

Plans Operation<Conv>::plan(const Conv& op, const SharedFormula& formula, const Machine& machine) {
  const bool has_type =
      machine.is_cuda() ? type_of(op.dtype).is_f32_or_half() : op.dtype == DType::f32;
  require<UnsupportedProblem>(has_type, "dtype", "{} takes {}, not {}", name_of(op),
                              machine.is_cuda() ? "f32, f16 or bf16" : "f32 on the CPU",
                              to_text(op.dtype));
  require<UnsupportedProblem>(machine.is_cuda() || !op.out_dtype, "out_dtype",
                              "on the CPU {} gives only f32", name_of(op));
  const bool has_winograd = !machine.is_cuda() && op.pass != ConvPass::backward_weights;
  require<UnsupportedProblem>(has_winograd || op.algo <= ConvAlgo::direct, "algo",
                              "{} on this target takes auto or direct, not {}", name_of(op),
                              to_text(op.algo));
  Geometry geometry(op, formula);
  geometry.conv.align = std::min<int64_t>(alignment_of(op, machine), Team::kScratchAlignment);
  return conv::plan(geometry, machine);
}

std::vector<Conv> Operation<Conv>::exemplars(const Conv& op, const Machine& machine) {
  if (!machine.is_cuda() || name_of(op) != "conv1d" || op.per_sample || op.x_slope != 1 ||
      !type_of(op.dtype).is_f32_or_half())
    return {};
  return gpu::exemplars_like(Conv{.x = {1, 16, 4},
                                  .k = 16,
                                  .kernel = {3},
                                  .layout = op.layout,
                                  .dtype = op.dtype,
                                  .out_dtype = op.out_dtype,
                                  .math = op.math});
}

std::unique_ptr<Plan> Operation<Conv>::plan_generic(const Conv& op, const SharedFormula& formula,
                                                    const Conv& exemplar, const Machine& machine) {
  return generic_plan_on_cuda(Geometry(op, formula), Geometry(exemplar), machine);
}

std::vector<Varying> Operation<Conv>::varying_axes(const Conv& op) {
  if (op.pass >= ConvPass::backward_data || op.per_sample) return {};
  return {Varying::batch, Varying::w};
}

int64_t& Operation<Conv>::extent(Conv& op, Varying axis) {
  return axis == Varying::batch ? op.x.front() : op.x.back();
}

ExtentSteps Operation<Conv>::steps(const Conv& op, Varying axis) {
  if (axis == Varying::batch) return {};
  const conv::Slide slide = Geometry(op).window[conv::kWidth];
  const int64_t spare = slide.before + slide.after - slide.reach();
  if (op.pass == ConvPass::forward) return {std::max<int64_t>(-spare, 1), slide.stride};
  return {1 + ceil_div(std::max<int64_t>(spare - op.output_pad.back() + 1, 0), slide.stride), 1};
}

std::unique_ptr<Plan> Operation<Conv>::plan_varying(const RunTimeExtent& extent,
                                                    const Resize<Conv>& resize,
                                                    const Machine& machine) {
  return conv::varying_plan_on_cuda(extent, resize, machine);
}

}  // namespace shapejit
