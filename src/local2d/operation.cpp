#include "src/core/operation.hpp"

#include "src/core/images.hpp"

namespace shapejit {
namespace {

Window window_of(const Local2d& op) {
  return {op.kernel, op.stride, 1, op.pad};
}

}  // namespace

template <>
std::string_view Operation<Local2d>::name() {
  return "local2d";
}

template <>
const Fields<Local2d>& Operation<Local2d>::fields() {
  static const auto* const all = new auto(with_epilogue_fields<Local2d>({
      required_field<&Local2d::x>("x"),
      required_field<&Local2d::k>("k"),
      required_field<&Local2d::kernel>("kernel", write_kernel),
      field<&Local2d::stride>("stride"),
      field<&Local2d::pad>("pad"),
      field<&Local2d::groups>("groups"),
      field<&Local2d::flip>("flip"),
      field<&Local2d::x_strides>("x_strides"),
      field<&Local2d::y_strides>("y_strides"),
  }));
  return *all;
}

template <>
void Operation<Local2d>::validate(const Local2d& op) {
  check_epilogue(op);
  check_sliding(op.x, op.k, op.groups, window_of(op), Layout::nchw, op.x_strides, op.y_strides);
  const Nchw y = window_of(op).output(op.x, op.k);
  check_size("kernel", {y.h, y.w, op.x.c / op.groups, op.kernel.h, op.kernel.w, op.k});
}

template <>
Local2d Operation<Local2d>::normalize(Local2d op) {
  const Window window = window_of(op);
  op.x_strides = normalized_strides({op.x, Layout::nchw, op.x_strides});
  op.y_strides = normalized_strides({window.output(op.x, op.k), Layout::nchw, op.y_strides});
  if (window.taps() == 1) op.flip = false;
  normalize_epilogue(op);
  return op;
}

template <>
Signature Operation<Local2d>::signature(const Local2d& op) {
  Signature signature = arithmetic_signature(op);
  signature.writes_output = op.x.n > 0;
  return signature;
}

template <>
Plans Operation<Local2d>::plan(const Local2d& /*op*/, const Machine& machine) {
  throw UnsupportedProblem(
      "operation", fmt::format("local2d has no kernel for {}", machine.architecture.name()));
}

}  // namespace shapejit
