#include "src/frontends/python/expected.hpp"

#include <fmt/ranges.h>

#include <cctype>
#include <ranges>

#include "src/core/types.hpp"
#include "src/frontends/python/errors.hpp"

namespace shapejit::python {

dlpack::Type dlpack_type(DType dtype) {
  const Type& type = type_of(dtype);
  const auto code = dtype == DType::bf16                          ? dlpack::kBfloat
                    : dtype == DType::e4m3                        ? dlpack::kE4m3
                    : type.encoding == Encoding::signed_integer   ? dlpack::kInt
                    : type.encoding == Encoding::unsigned_integer ? dlpack::kUInt
                    : type.encoding == Encoding::opaque           ? dlpack::kComplex
                                                                  : dlpack::kFloat;
  return {code, static_cast<std::uint8_t>(type.bits), 1};
}

Expected::Expected(const OperandInfo& operand, const Problem& problem)
    : name(operand.role == Role::output ? "out" : operand.name),
      role(operand.role),
      axes(Axes::of(operand.shape, operand.strides)),
      accepted{axes.squeezed(), axes.squeezed().as_stored(), axes.moving(),
               axes.moving().as_stored()},
      type(dlpack_type(operand.dtype)),
      any_of_its_size(problem.as<Transpose>() != nullptr),
      takes_bools(role == Role::expression ||
                  (role == Role::input &&
                   (problem.as<Elementwise>() != nullptr || problem.as<Attention>() != nullptr))),
      is_read(operand.is_read) {}

bool Expected::accepts(const Axes& given) const {
  if (role != Role::expression || is_like_output)
    return std::ranges::count(accepted, given.squeezed()) > 0;
  // Where extents are equal, only an axis's place tells which one is meant.
  if (given.squeezed() == accepted.front() || given == axes.moving()) return true;
  const Axes own = axes.with_broadcast_as_1();
  const auto moves_alike = [](const Axis& one, const Axis& other) {
    return one.extent == other.extent && (one.extent == 1 || one.stride == other.stride);
  };
  const auto [rest, given_rest] =
      std::ranges::mismatch(own | std::views::reverse, given | std::views::reverse, moves_alike);
  return given_rest.base() == given.begin() &&
         std::all_of(own.begin(), rest.base(), [](const Axis& axis) { return axis.extent == 1; });
}

void Expected::check(const View& view) const {
  const bool is_mask = view.type.code == dlpack::kBool && takes_bools && type.code == dlpack::kUInt;
  if (any_of_its_size || is_mask ? view.type.bits != type.bits : view.type != type)
    refuse<nb::type_error>(name, "expected {}, got {}", name_of(type), name_of(view.type));
  if (view.axes == axes) return;
  const bool is_empty = view.axes.count() == 0;

  if (axes.count() == 0 ? is_empty : !is_empty && accepts(view.axes)) return;
  const Axes shown = role == Role::expression ? axes.with_broadcast_as_1() : axes;
  refuse<nb::value_error>(name, "expected shape ({}) with strides ({}), got ({}) with ({})",
                          fmt::join(shown.shape(), ", "), fmt::join(shown.strides(), ", "),
                          fmt::join(view.axes.shape(), ", "), fmt::join(view.axes.strides(), ", "));
}

ExpectedOperands::ExpectedOperands(const Problem& problem) {
  for (const OperandInfo& operand : problem.operands()) {
    const int row = static_cast<int>(rows.size());
    Expected& added = rows.emplace_back(operand, problem);
    if (operand.role == Role::input && row == 1) second = row;
    if (operand.role == Role::output) out = row;
    if (operand.role == Role::bias) bias = row;
    if (operand.role == Role::residual) residual = row;
    if (operand.role == Role::w_scale) w_scale = row;
    if (operand.role == Role::residual || operand.role == Role::expression)
      added.is_like_output = added.axes == rows[out].axes;
  }
  const auto is_nhwc = [](const auto* op) { return op != nullptr && op->layout == Layout::nhwc; };
  const Conv* conv = problem.as<Conv>();
  has_nhwc_images = is_nhwc(problem.as<Conv2d>()) || is_nhwc(problem.as<Pool2d>()) ||
                    is_nhwc(problem.as<Resize2d>()) ||
                    (is_nhwc(conv) && conv->pass != ConvPass::backward_weights);
}

int ExpectedOperands::find(std::string_view name) const {
  const auto found = std::ranges::find_if(rows, [&](const Expected& row) {
    const bool is_later_input = row.role == Role::input && &row - rows.data() > 1;
    return (row.role == Role::expression || is_later_input) &&
           std::ranges::equal(row.name, name, {}, {},
                              [](unsigned char letter) { return std::tolower(letter); });
  });
  return found == rows.end() ? kAbsent : static_cast<int>(found - rows.begin());
}

Axes ExpectedOperands::out_axes_for(const Axes& given_first) const {
  const auto to_nhwc = [](const Axes& nchw) {
    Axes nhwc{*nchw.begin()};
    for (const Axis& axis : nchw | std::views::drop(2)) nhwc.push_back(axis);
    nhwc.push_back(nchw.begin()[1]);
    return nhwc;
  };
  const auto is_given = [&](const Axes& axes) {
    return given_first.shape() == axes.shape() && given_first.squeezed() == axes.squeezed();
  };
  const Axes& first = rows.front().axes;
  return has_nhwc_images && !is_given(first) && is_given(to_nhwc(first)) ? to_nhwc(rows[out].axes)
                                                                         : rows[out].axes;
}

}  // namespace shapejit::python
