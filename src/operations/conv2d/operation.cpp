#include "src/core/operation.hpp"

#include "src/operations/conv2d/planners.hpp"
#include "src/targets/gpu/templates.hpp"

namespace shapejit {

template <>
std::string_view Operation<Conv2d>::name() {
  return "conv2d";
}

template <>
const Fields<Conv2d>& Operation<Conv2d>::fields() {
  static const auto* const all = new auto(with_epilogue_fields<Conv2d>({
      required_field<&Conv2d::x>("x"),
      required_field<&Conv2d::k>("k"),
      required_field<&Conv2d::kernel>("kernel", write_kernel),
      field<&Conv2d::stride>("stride"),
      field<&Conv2d::dilation>("dilation"),
      field<&Conv2d::pad>("pad"),
      field<&Conv2d::groups>("groups"),
      field<&Conv2d::flip>("flip"),
      field<&Conv2d::layout>("layout"),
      field<&Conv2d::x_strides>("x_strides"),
      field<&Conv2d::y_strides>("y_strides"),
      field<&Conv2d::w_layout>("w_layout"),
      field<&Conv2d::per_sample>("per_sample"),
      field<&Conv2d::algo>("algo"),
  }));
  return *all;
}

template <>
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

template <>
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

template <>
Signature Operation<Conv2d>::signature(const Conv2d& op) {
  Signature signature = arithmetic_signature(op);
  signature.writes_output = op.x.n > 0;
  return signature;
}

template <>
Plans Operation<Conv2d>::plan(const Conv2d& op, const Machine& machine) {
  const conv2d::Geometry geometry(op);
  return machine.is_cuda() ? plan_on_cuda(geometry, machine) : plan_on_cpu(geometry, machine.isa());
}

template <>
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

template <>
std::unique_ptr<Plan> Operation<Conv2d>::plan_generic(const Conv2d& op, const Conv2d& exemplar,
                                                      const Machine& machine) {
  return generic_plan_on_cuda(conv2d::Geometry(op), conv2d::Geometry(exemplar), machine);
}

}  // namespace shapejit
