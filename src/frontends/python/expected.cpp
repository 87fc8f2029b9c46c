#include "src/frontends/python/expected.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "src/core/images.hpp"
#include "src/operations/gemm/geometry.hpp"
#include "src/frontends/python/errors.hpp"
#include "src/runtime/problem_access.hpp"

namespace shapejit::python {
namespace {

Axes images(const Nchw& extents, Layout layout, const std::optional<Nchw>& strides) {
  Axes axes;
  for (const auto& axis : Images(extents, layout, strides).axes() |
                              std::views::take(channel_block(layout) > 1 ? 5 : 4))
    axes.push_back({axis.extent, axis.stride});
  return axes;
}

template <class Op>
ExpectedOperands with_epilogue(const Op& op, const Expected& first, const char* second_name,
                               const Axes& second, const Axes& out, int64_t channels) {
  const bool quantized = size_of(op.dtype) == 1;
  const DType out_dtype = op.out_dtype.value_or(op.dtype);
  ExpectedOperands operands{
      .first = first,
      .second = Expected(second_name, second, quantized ? DType::s8 : op.dtype),
      .out = {"out", out, out_dtype}};
  const Axes per_channel{{channels, 1}};
  if (op.bias) operands.bias.emplace("bias", per_channel, quantized ? DType::s32 : op.dtype);
  if (op.residual) operands.residual.emplace("residual", out, out_dtype);
  if (quantized) operands.w_scale.emplace("w_scale", per_channel, DType::f32);
  return operands;
}

ExpectedOperands operands_of(const Conv2d& op) {
  const Nchw y = Window{op.kernel, op.stride, op.dilation, op.pad}.output(op.x, op.k);
  const Nchw filters{op.k, op.x.c / op.groups, op.kernel.h, op.kernel.w};
  const Axes one_set =
      images(filters, op.w_layout == WeightLayout::ohwi ? Layout::nhwc : Layout::nchw, {});
  Axes w;
  if (op.per_sample) w.push_back({op.x.n, one_set.count()});
  for (const Axis& axis : one_set) w.push_back(axis);
  ExpectedOperands operands =
      with_epilogue(op, {"x", images(op.x, op.layout, op.x_strides), op.dtype}, "w", w,
                    images(y, op.layout, op.y_strides), op.k);
  operands.is_nhwc_convolution = op.layout == Layout::nhwc;
  return operands;
}

ExpectedOperands operands_of(const Gemm& op) {
  const auto matrices = [&](const gemm::Matrices& stack) {
    Axes axes;
    for (const auto& axis : stack.axes() | std::views::drop(op.batch == 1 ? 1 : 0))
      axes.push_back({axis.extent, axis.stride});
    return axes;
  };
  const gemm::Geometry geometry(op);
  ExpectedOperands operands = with_epilogue(op, {"a", matrices(geometry.a), op.dtype}, "b",
                                            matrices(geometry.b), matrices(geometry.c), op.n);
  operands.reads_out = op.beta != 0;
  return operands;
}

struct LocalLayer {
  template <class Op>
  explicit LocalLayer(const Op& op) : x(images(op.x, Layout::nchw, op.x_strides)) {
    const Nchw out = Window{op.kernel, op.stride, 1, op.pad}.output(op.x, op.k);
    y = images(out, Layout::nchw, op.y_strides);
    w = Axes::dense(
        {op.groups, out.h, out.w, op.x.c / op.groups, op.kernel.h, op.kernel.w, op.k / op.groups});
  }

  Axes x, w, y;
};

ExpectedOperands operands_of(const Local2d& op) {
  const LocalLayer layer(op);
  return with_epilogue(op, {"x", layer.x, op.dtype}, "w", layer.w, layer.y, op.k);
}

ExpectedOperands operands_of(const Local2dBackwardData& op) {
  const LocalLayer layer(op);
  return {.first = {"dy", layer.y, op.dtype},
          .second = Expected("w", layer.w, op.dtype),
          .out = {"out", layer.x, op.dtype}};
}

ExpectedOperands operands_of(const Local2dBackwardWeights& op) {
  const LocalLayer layer(op);
  return {.first = {"x", layer.x, op.dtype},
          .second = Expected("dy", layer.y, op.dtype),
          .out = {"out", layer.w, op.dtype}};
}

ExpectedOperands operands_of(const Transpose& op) {
  const auto between = [&](const Axes& x, const Axes& y) {
    return ExpectedOperands{.first = {"x", x, op.dtype, true}, .out = {"out", y, op.dtype, true}};
  };
  if (op.from && op.to) {
    const Nchw extents{op.shape[0], op.shape[1], op.shape[2], op.shape[3]};
    return between(images(extents, *op.from, {}), images(extents, *op.to, {}));
  }
  std::vector<int64_t> y_shape(op.shape.rbegin(), op.shape.rend());
  for (std::size_t i = 0; i < op.perm.size(); ++i) y_shape[i] = op.shape[op.perm[i]];
  return between(op.x_strides.empty() ? Axes::dense(op.shape) : Axes::of(op.shape, op.x_strides),
                 op.y_strides.empty() ? Axes::dense(y_shape) : Axes::of(y_shape, op.y_strides));
}

}  // namespace

dlpack::Type dlpack_type(DType dtype) {
  const auto code = dtype == DType::bf16                        ? dlpack::kBfloat
                    : dtype == DType::s8 || dtype == DType::s32 ? dlpack::kInt
                    : dtype == DType::u8                        ? dlpack::kUInt
                    : dtype == DType::c128                      ? dlpack::kComplex
                                                                : dlpack::kFloat;
  return {code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

Expected::Expected(const char* operand, const Axes& given_axes, DType dtype, bool only_bits)
    : name(operand),
      axes(given_axes),
      accepted{axes.squeezed(), axes.squeezed().as_stored(), axes.moving(),
               axes.moving().as_stored()},
      type(dlpack_type(dtype)),
      any_of_its_size(only_bits) {}

void Expected::check(const View& view) const {
  if (any_of_its_size ? view.type.bits != type.bits : view.type != type)
    refuse<nb::type_error>(name, "expected {}, got {}", name_of(type), name_of(view.type));
  if (view.axes == axes) return;
  const bool is_empty = view.axes.count() == 0;

  if (axes.count() == 0 ? is_empty
                        : !is_empty && std::ranges::count(accepted, view.axes.squeezed()) > 0)
    return;
  refuse<nb::value_error>(name, "expected shape ({}) with strides ({}), got ({}) with ({})",
                          fmt::join(axes.shape(), ", "), fmt::join(axes.strides(), ", "),
                          fmt::join(view.axes.shape(), ", "), fmt::join(view.axes.strides(), ", "));
}

Axes ExpectedOperands::out_axes_for(const Axes& given_first) const {
  const auto to_nhwc = [](const Axes& nchw) {
    const Axis* axis = nchw.begin();
    return Axes{axis[0], axis[2], axis[3], axis[1]};
  };
  const auto is_given = [&](const Axes& axes) {
    return given_first.shape() == axes.shape() && given_first.squeezed() == axes.squeezed();
  };
  return is_nhwc_convolution && !is_given(first.axes) && is_given(to_nhwc(first.axes))
             ? to_nhwc(out.axes)
             : out.axes;
}

ExpectedOperands ExpectedOperands::of(const Problem& problem) {
  return ProblemAccess::visit(problem, [](const auto& op) { return operands_of(op); });
}

}  // namespace shapejit::python
