#include "src/operations/conv2d/operation.hpp"

#include "src/operations/conv2d/planners.hpp"
#include "src/targets/gpu/templates.hpp"

namespace shapejit {

void Operation<Conv2d>::validate(const Conv2d& op) {
  check_enum("layout", op.layout);
  check_enum("w_layout", op.w_layout);
  check_enum("algo", op.algo);
  check_epilogue(op);
  check_sliding(op.x, op.k, op.groups, {op.kernel, op.stride, op.dilation, op.pad}, op.layout,
                op.x_strides, op.y_strides);
  if (op.per_sample)
    check_size("per_sample", {op.x.n, op.k, op.x.c / op.groups, op.kernel.h, op.kernel.w});
}

Conv2d Operation<Conv2d>::normalize(Conv2d op) {
  const conv2d::Geometry geometry(op);
  op.x_strides = normalized_strides(geometry.x);
  op.y_strides = normalized_strides(geometry.y);
  if (op.kernel.h == 1) op.dilation.h = 1;
  if (op.kernel.w == 1) op.dilation.w = 1;
  if (geometry.window.taps() == 1) op.flip = false;
  if (geometry.window.taps() == 1 || op.x.c == op.groups) op.w_layout = WeightLayout::oihw;
  normalize_epilogue(op);
  return op;
}

OperandTable Operation<Conv2d>::operands(const Conv2d& op) {
  const conv2d::Geometry geometry(op);
  const Nchw filters{op.k, geometry.group_inputs(), op.kernel.h, op.kernel.w};
  std::vector<Axis> w =
      axes_of(Images(filters, op.w_layout == WeightLayout::ohwi ? Layout::nhwc : Layout::nchw));
  if (op.per_sample) w.insert(w.begin(), {op.x.n, op.k * geometry.reduction()});
  return {input("x", op.dtype, axes_of(geometry.x)),
          input("w", type_of(op.dtype).second_factor, w, !op.per_sample),
          output("y", op.out_dtype.value_or(op.dtype), axes_of(geometry.y))};
}

EpilogueOutput Operation<Conv2d>::epilogue_output(const Conv2d& op) {
  return {conv2d::Geometry(op).y};
}

Plans Operation<Conv2d>::plan(const Conv2d& op, const SharedFormula& formula,
                              const Machine& machine) {
  const conv2d::Geometry geometry(op, formula);
  return machine.is_cuda() ? plan_on_cuda(geometry, machine) : plan_on_cpu(geometry, machine.isa());
}

std::vector<Conv2d> Operation<Conv2d>::exemplars(const Conv2d& op, const Machine& machine) {
  if (!machine.is_cuda()) return {};
  return gpu::exemplars_like(
      Conv2d{.x = {1, 16, 4, 4},
             .k = 16,
             .kernel = 3,
             .layout = op.layout,
             .w_layout = op.per_sample ? WeightLayout::ohwi : WeightLayout::oihw,
             .per_sample = op.per_sample,
             .dtype = op.dtype,
             .out_dtype = op.out_dtype,
             .math = op.math});
}

std::unique_ptr<Plan> Operation<Conv2d>::plan_generic(const Conv2d& op,
                                                      const SharedFormula& formula,
                                                      const Conv2d& exemplar,
                                                      const Machine& machine) {
  return generic_plan_on_cuda(conv2d::Geometry(op, formula), conv2d::Geometry(exemplar), machine);
}

int64_t& Operation<Conv2d>::extent(Conv2d& op, Varying axis) {
  return axis == Varying::batch ? op.x.n : op.x.w;
}

ExtentSteps Operation<Conv2d>::steps(const Conv2d& op, Varying axis) {
  if (axis == Varying::batch) return {};
  const Window window{op.kernel, op.stride, op.dilation, op.pad};
  return {std::max<int64_t>(window.reach().w - op.pad.left - op.pad.right, 1), op.stride.w};
}

std::unique_ptr<Plan> Operation<Conv2d>::plan_varying(const RunTimeExtent& extent,
                                                      const Resize<Conv2d>& resize,
                                                      const Machine& machine) {
  return conv2d::varying_plan_on_cuda(extent, resize, machine);
}

}  // namespace shapejit
