#include "src/operations/local2d/operation.hpp"

#include "src/operations/local2d/planners.hpp"
#include "src/targets/gpu/templates.hpp"

namespace shapejit {
namespace {

using local2d::Geometry;
using local2d::Pass;

template <class Op>
Window window_of(const Op& op) {
  return {op.kernel, op.stride, 1, op.pad};
}

template <class Op>
Op with_normal_layer(Op op) {
  const Window window = window_of(op);
  op.x_strides = normalized_strides({op.x, Layout::nchw, op.x_strides});
  op.y_strides = normalized_strides({window.output(op.x, op.k), Layout::nchw, op.y_strides});
  if (window.taps() == 1) op.flip = false;
  return op;
}

template <class Op>
void check_layer(const Op& op, const std::optional<Nchw>& output_strides) {
  check_sliding(op.x, op.k, op.groups, window_of(op), Layout::nchw, op.x_strides, output_strides);
  const Nchw y = window_of(op).output(op.x, op.k);
  check_size("kernel", {y.h, y.w, op.x.c / op.groups, op.kernel.h, op.kernel.w, op.k});
}

struct LayerAxes {
  template <class Op>
  explicit LayerAxes(const Op& op) : x(axes_of(Images(op.x, Layout::nchw, op.x_strides))) {
    const Nchw out = window_of(op).output(op.x, op.k);
    y = axes_of(Images(out, Layout::nchw, op.y_strides));
    w = dense_axes(
        {op.groups, out.h, out.w, op.x.c / op.groups, op.kernel.h, op.kernel.w, op.k / op.groups});
  }

  std::vector<Axis> x, w, y;
};

Plans plans_for(const Geometry& geometry, const Machine& machine) {
  if (machine.is_cuda()) return local2d::plan_on_cuda(geometry, machine);
  return local2d::plan_on_cpu(geometry, machine.isa());
}

std::unique_ptr<Plan> generic_plan_for(const Geometry& geometry, const Geometry& exemplar,
                                       const Machine& machine) {
  if (machine.is_cuda()) return local2d::generic_plan_on_cuda(geometry, exemplar, machine);
  return local2d::generic_plan_on_cpu(geometry, machine.isa());
}

template <class Op>
Op plain_layer(DType dtype) {
  return {.x = {1, 1, 1, 1}, .k = 16, .kernel = 1, .dtype = dtype};
}

template <class Op>
constexpr bool kIsOfData = std::is_same_v<Op, Local2dBackwardData>;

template <class Op>
Geometry geometry_of_gradient(const Op& op) {
  require<UnsupportedProblem>(op.dtype == DType::f32, "dtype", "{} takes only f32, not {}",
                              Operation<Op>::kName, to_text(op.dtype));
  const Local2d layer{.x = op.x,
                      .k = op.k,
                      .kernel = op.kernel,
                      .stride = op.stride,
                      .pad = op.pad,
                      .groups = op.groups,
                      .flip = op.flip,
                      .x_strides = op.x_strides,
                      .y_strides = op.y_strides,
                      .align = op.align};
  return Geometry(layer, kIsOfData<Op> ? Pass::backward_data : Pass::backward_weights);
}

}  // namespace

void Operation<Local2d>::validate(const Local2d& op) {
  check_epilogue(op);
  check_layer(op, op.y_strides);
}

Local2d Operation<Local2d>::normalize(Local2d op) {
  normalize_epilogue(op);
  return with_normal_layer(op);
}

OperandTable Operation<Local2d>::operands(const Local2d& op) {
  const LayerAxes axes(op);
  return {input("x", op.dtype, axes.x), input("w", type_of(op.dtype).second_factor, axes.w),
          output("y", op.out_dtype.value_or(op.dtype), axes.y)};
}

EpilogueOutput Operation<Local2d>::epilogue_output(const Local2d& op) {
  return {Geometry(op).y};
}

Plans Operation<Local2d>::plan(const Local2d& op, const SharedFormula& formula,
                               const Machine& machine) {
  return plans_for(Geometry(op, Pass::forward, formula), machine);
}

std::vector<Local2d> Operation<Local2d>::exemplars(const Local2d& op, const Machine& /*machine*/) {
  auto exemplar = plain_layer<Local2d>(op.dtype);
  exemplar.out_dtype = op.out_dtype;
  exemplar.math = op.math;
  return gpu::exemplars_like(exemplar);
}

std::unique_ptr<Plan> Operation<Local2d>::plan_generic(const Local2d& op,
                                                       const SharedFormula& formula,
                                                       const Local2d& exemplar,
                                                       const Machine& machine) {
  return generic_plan_for(Geometry(op, Pass::forward, formula), Geometry(exemplar), machine);
}

// The members of both gradients.

template <Local2dGradient kGradient>
void Operation<Local2dBackward<kGradient>>::validate(const Op& op) {
  check_enum("dtype", op.dtype);
  check_alignment(op.align, op.dtype);
  check_layer(op, std::nullopt);
  check_input_view("y_strides",
                   Images(window_of(op).output(op.x, op.k), Layout::nchw, op.y_strides).axes());
  if (kIsOfData<Op>)
    check_output_view("x_strides", Images(op.x, Layout::nchw, op.x_strides).axes());
}

template <Local2dGradient kGradient>
auto Operation<Local2dBackward<kGradient>>::normalize(Op op) -> Op {
  return with_normal_layer(op);
}

template <Local2dGradient kGradient>
OperandTable Operation<Local2dBackward<kGradient>>::operands(const Op& op) {
  const LayerAxes axes(op);
  if (kIsOfData<Op>)
    return {input("dy", op.dtype, axes.y), input("w", op.dtype, axes.w),
            output("dx", op.dtype, axes.x)};
  return {input("x", op.dtype, axes.x), input("dy", op.dtype, axes.y),
          output("dw", op.dtype, axes.w)};
}

template <Local2dGradient kGradient>
Plans Operation<Local2dBackward<kGradient>>::plan(const Op& op, const SharedFormula& /*formula*/,
                                                  const Machine& machine) {
  return plans_for(geometry_of_gradient(op), machine);
}

template <Local2dGradient kGradient>
auto Operation<Local2dBackward<kGradient>>::exemplars(const Op& op, const Machine& /*machine*/)
    -> std::vector<Op> {
  return gpu::exemplars_like(plain_layer<Op>(op.dtype));
}

template <Local2dGradient kGradient>
std::unique_ptr<Plan> Operation<Local2dBackward<kGradient>>::plan_generic(
    const Op& op, const SharedFormula& /*formula*/, const Op& exemplar, const Machine& machine) {
  return generic_plan_for(geometry_of_gradient(op), geometry_of_gradient(exemplar), machine);
}

template struct Operation<Local2dBackwardData>;
template struct Operation<Local2dBackwardWeights>;

}  // namespace shapejit
