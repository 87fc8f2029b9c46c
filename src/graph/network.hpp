// A graph with exact shapes, and not yet any layout. Each node makes one value, from earlier ones.
#pragma once

#include <optional>
#include <utility>

#include "shapejit/problem.hpp"
#include "src/core/tensors.hpp"
#include "src/graph/term.hpp"

namespace shapejit::graph {

using Extents = std::vector<int64_t>;

enum class Op : std::uint8_t {
  input,
  constant,
  // These move no data, where the layouts allow.
  reshape,
  permute,
  slice,
  expand,
  concat,
  // Each of these is a kernel.
  elementwise,
  conv2d,
  conv,  ///< Of any other rank or pass.
  linear,
  narrow_linear,  ///< A Linear, where the one above is a Gemm.
  matmul,
  reduce,
  normalize,
  pool2d,
  resize2d,
  gather,
  attention,
};

struct Node {
  bool is_convolution() const { return op == Op::conv2d || op == Op::conv; }
  bool is_weight_gradient() const;
  bool is_product() const {
    return is_convolution() || op == Op::linear || op == Op::narrow_linear || op == Op::matmul;
  }
  /// Whether its kernel can go on to an expression of its result.
  bool takes_epilogue() const;
  std::size_t rank() const { return shape.size(); }
  /// Of a convolution or a linear layer.
  std::size_t channel_axis() const { return is_convolution() ? 1 : rank() - 1; }
  /// Its third input is then the filters' scales.
  bool has_8_bit_factors() const { return x_zero.has_value(); }
  bool has_bias() const {
    return is_product() && op != Op::narrow_linear && inputs.size() == 3 && !has_8_bit_factors();
  }
  /// Its inputs and its expression's operands, without repeats.
  std::vector<Id> reads() const;
  Node renumbered(const std::function<Id(Id)>& new_id) const;

  std::string name;
  Op op;
  Extents shape;
  DType dtype;
  /// In the order of its problem's operands. An elementwise node has none, but only its expression.
  std::vector<Id> inputs{};
  Term epilogue = Term::acc();
  /// A kernel's problem on dense operands. That of a product has the options, and not the extents.
  std::optional<Problem> problem{};
  /// An input's strides, a permutation, the axis of a concat, or a slice's axis, start and step,
  /// and then its stop if a bound has `?`.
  Extents numbers{};
  /// Whether it is known before any call, and the CPU can work it out.
  bool is_constant = false;
  /// It is no constant, even if its input is one: an expansion, or a slice with `?` in its bounds,
  /// which would be copied for each extent.
  bool stays_view = false;
  /// Its statement asks for its type, so no later node may be fused past the rounding.
  bool is_cast = false;
  std::optional<std::int32_t> x_zero{};  ///< Of a product of 8-bit factors.
};

struct Network {
  const Node& operator[](Id id) const { return nodes[id]; }
  Id size() const { return static_cast<Id>(nodes.size()); }

  Id add(Node node);
  /// These give the value itself where they would change nothing, and join two of a kind.
  Id reshaped(Id id, const Extents& shape);
  Id permuted(Id id, const Extents& permutation);
  Id sliced(Id id, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
  /// The value must have as many axes.
  Id expanded(Id id, const Extents& shape);
  Id concatenated(const std::vector<Id>& parts, int64_t axis);
  /// Its operands broadcast. Throws InvalidProblem.
  Id computed(std::string name, const Term& term, DType dtype);

  /// How many nodes read each value. An output counts as two, since it must exist.
  std::vector<int> readers() const;
  /// Only what these values need, with the constants first, and them as the outputs. With
  /// `keeps_inputs` every input stays, and the time is proportional to the whole network's size.
  Network needed_for(const std::vector<Id>& wanted, bool keeps_inputs) const;

  std::vector<Node> nodes;
  std::vector<Id> outputs;
};

int64_t count_of(const Extents& shape);
/// Element i is that of `list` at permutation[i].
Extents reordered(const Extents& list, const Extents& permutation);
Extents inverse_of(const Extents& permutation);
Extents axes_in_order(std::size_t rank);

}  // namespace shapejit::graph
