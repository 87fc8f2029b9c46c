// The part of an epilogue that its user writes: an expression, and where its operands lie.
#pragma once

#include <memory>

#include "src/core/expression.hpp"
#include "src/core/images.hpp"
#include "src/core/tensors.hpp"

namespace shapejit {

/// What an epilogue works on.
struct EpilogueOutput {
  using Order = std::vector<int64_t Nchw::*>;

  /// A gemm's batch is the images' n, its rows w and its columns c.
  EpilogueOutput(const Images& images, Order its_order = {&Nchw::n, &Nchw::c, &Nchw::h, &Nchw::w});
  /// Its channels are the last axis.
  explicit EpilogueOutput(std::vector<Axis> tensor)
      : axes(std::move(tensor)), channel_axis(axes.size() - 1) {}

  std::vector<Axis> axes;  ///< In the order that the operation's users count them.
  std::size_t channel_axis;
  Order order{};      ///< Of images: what each of the axes is.
  int64_t block = 1;  ///< As in Images.
};

/// An operand of an expression, as the output's coordinates see it.
struct Broadcast {
  int64_t offset(const Nchw& at) const {
    return at.n * strides.n + at.c / block * strides.c + at.c % block + at.h * strides.h +
           at.w * strides.w;
  }
  bool varies_only_by_channel() const {
    return block == 1 && strides.c != 0 && strides.n == 0 && strides.h == 0 && strides.w == 0 &&
           depth_stride == 0;
  }

  std::string name;
  DType dtype;
  std::vector<int64_t> by_axis;  ///< Its strides, which are 0 along an axis of extent 1.
  Nchw strides;                  ///< The same, if the output is images.
  int64_t block = 1;             ///< As in Images.
  /// Whether each element has the offset of its output.
  bool is_like_output = false;
  int64_t depth_stride = 0;  ///< If the output is volumes.
};

struct Formula {
  /// From the fields `epilogue` and `operands` of a problem of this type. Throws InvalidProblem.
  Formula(std::string_view expression_text, std::string_view operands_text,
          const EpilogueOutput& output, DType dtype);

  Expression expression;
  std::vector<Broadcast> operands;  ///< In the expression's order.
  /// The two fields as they were given, without blanks.
  std::string text, declarations;
  /// The same for all ways to declare these operands.
  std::string normal_declarations;
};

/// Null for a problem with no expression.
using SharedFormula = std::shared_ptr<const Formula>;

/// Null for Activation::none.
inline const expression::Function* function_of(Activation act) {
  return expression::find_function(names_of(act)[static_cast<int>(act)], 1);
}

}  // namespace shapejit
