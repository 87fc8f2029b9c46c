// A locally connected layer and its two gradients, which share their fields and their checks.
#include "src/core/operation.hpp"

#include "src/targets/gpu/templates.hpp"
#include "src/operations/local2d/planners.hpp"

namespace shapejit {
namespace {

using local2d::Geometry;
using local2d::Pass;

template <class Op>
Fields<Op> layer_fields() {
  return {
      required_field<&Op::x>("x"),
      required_field<&Op::k>("k"),
      required_field<&Op::kernel>("kernel", write_kernel),
      field<&Op::stride>("stride"),
      field<&Op::pad>("pad"),
      field<&Op::groups>("groups"),
      field<&Op::flip>("flip"),
      field<&Op::x_strides>("x_strides"),
      field<&Op::y_strides>("y_strides"),
  };
}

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
                              Operation<Op>::name(), to_text(op.dtype));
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

template <>
std::string_view Operation<Local2d>::name() {
  return "local2d";
}

template <>
const Fields<Local2d>& Operation<Local2d>::fields() {
  static const auto* const all = new auto(with_epilogue_fields(layer_fields<Local2d>()));
  return *all;
}

template <>
void Operation<Local2d>::validate(const Local2d& op) {
  check_epilogue(op);
  check_layer(op, op.y_strides);
}

template <>
Local2d Operation<Local2d>::normalize(Local2d op) {
  normalize_epilogue(op);
  return with_normal_layer(op);
}

template <>
Signature Operation<Local2d>::signature(const Local2d& op) {
  Signature signature = arithmetic_signature(op);
  signature.writes_output = op.x.n > 0;
  return signature;
}

template <>
Plans Operation<Local2d>::plan(const Local2d& op, const Machine& machine) {
  return plans_for(Geometry(op), machine);
}

template <>
std::vector<Local2d> Operation<Local2d>::exemplars(const Local2d& op, const Machine& /*machine*/) {
  auto exemplar = plain_layer<Local2d>(op.dtype);
  exemplar.out_dtype = op.out_dtype;
  exemplar.math = op.math;
  return gpu::exemplars_like(exemplar);
}

template <>
std::unique_ptr<Plan> Operation<Local2d>::plan_generic(const Local2d& op, const Local2d& exemplar,
                                                       const Machine& machine) {
  return generic_plan_for(Geometry(op), Geometry(exemplar), machine);
}

// The members of both gradients.

template <class Op>
std::string_view Operation<Op>::name() {
  return kIsOfData<Op> ? "local2d_backward_data" : "local2d_backward_weights";
}

template <class Op>
const Fields<Op>& Operation<Op>::fields() {
  static const auto* const all = [] {
    auto* fields = new auto(layer_fields<Op>());
    fields->insert(fields->end(), {field<&Op::dtype>("dtype"), field<&Op::align>("align")});
    return fields;
  }();
  return *all;
}

template <class Op>
void Operation<Op>::validate(const Op& op) {
  check_enum("dtype", op.dtype);
  check_alignment(op.align, op.dtype);
  check_layer(op, std::nullopt);
  check_input_view("y_strides",
                   Images(window_of(op).output(op.x, op.k), Layout::nchw, op.y_strides).axes());
  if (kIsOfData<Op>)
    check_output_view("x_strides", Images(op.x, Layout::nchw, op.x_strides).axes());
}

template <class Op>
Op Operation<Op>::normalize(Op op) {
  return with_normal_layer(op);
}

template <class Op>
Signature Operation<Op>::signature(const Op& op) {
  return {.naming = kIsOfData<Op> ? Naming::dy_w_dx : Naming::x_dy_dw,
          .weights = kIsOfData<Op>,
          .dtype = op.dtype,
          .out_dtype = op.dtype,
          .reads_inputs = op.x.n > 0,
          .writes_output = op.x.n > 0 || !kIsOfData<Op>};
}

template <class Op>
Plans Operation<Op>::plan(const Op& op, const Machine& machine) {
  return plans_for(geometry_of_gradient(op), machine);
}

template <class Op>
std::vector<Op> Operation<Op>::exemplars(const Op& op, const Machine& /*machine*/) {
  return gpu::exemplars_like(plain_layer<Op>(op.dtype));
}

template <class Op>
std::unique_ptr<Plan> Operation<Op>::plan_generic(const Op& op, const Op& exemplar,
                                                  const Machine& machine) {
  return generic_plan_for(geometry_of_gradient(op), geometry_of_gradient(exemplar), machine);
}

template struct Operation<Local2dBackwardData>;
template struct Operation<Local2dBackwardWeights>;

}  // namespace shapejit
