// The `linear` statements whose weights have scales, a gate or experts.
#pragma once

#include "src/graph/statement.hpp"

namespace shapejit::graph {

/// Any of these fields makes a statement such a one.
constexpr std::string_view kOfNarrowLinear =
    "bits group w_scales w_zeros x_scales offsets gate out_dtype";

/// Throws InvalidProblem.
Id add_narrow_linear(const Fields& fields, Network& network);

/// Whether it has low-bit weights and neither a gate nor experts, and they are all constant.
bool has_weights_to_join(const Node& node, const Network& network);

/// Where the weights of two layers are put side by side. Scales and zero points have a row for each
/// group.
inline int64_t filter_axis_in_input(const Node& layer, std::size_t input) {
  return layer.op == Op::narrow_linear && input > 1 ? 1 : 0;
}

}  // namespace shapejit::graph
