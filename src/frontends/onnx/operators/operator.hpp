// One row for each ONNX operator that we take. To take another, add a row to a file of this folder.
//
// A node is taken before any shape is known, and cannot be handed back. So `check` must leave it
// unless `write` serves every shape that ONNX allows it.
#pragma once

#include "src/frontends/onnx/writer.hpp"

namespace shapejit::onnx {

/// A node with the tensors of one call.
struct Visit {
  const Tensor& operator[](std::size_t position) const {
    return inputs.at(node.input(position).index);
  }
  std::vector<Tensor> all() const;
  /// From an attribute in the early opsets, and from an input in the later ones.
  std::optional<Shape> list(const std::string& attribute, std::size_t position) const;

  const Node& node;
  const std::vector<Tensor>& inputs;  ///< By their values' indices.
  Writer& out;
};

using Tensors = std::vector<Tensor>;

struct Operator {
  /// What the types of its operands may be, where a kernel runs it.
  enum class Takes : std::uint8_t {
    floats,
    any_data,       ///< Also bytes and bools.
    only_reshapes,  ///< On a GPU also indices.
    checked,        ///< Whatever its check allows.
  };
  enum class Work : std::uint8_t {
    light,
    also_on_host,  ///< If its operands are known.
    only_on_host,
    heavy,  ///< It pays for a region of its own.
  };

  std::string_view name;
  std::function<Tensors(const Visit&)> write;
  std::string_view attributes{};  ///< A node with any other is left.
  Takes takes = Takes::floats;
  Work work = Work::light;
  /// The inputs whose values must be known to write it. All the others are its operands.
  std::vector<std::size_t> parameters{};
  std::function<void(const Node&)> check{};
  std::size_t most_outputs = 1;
};

using Operators = std::vector<Operator>;

Operators elementwise_operators();
Operators shape_operators();
Operators view_operators();
Operators product_operators();
Operators low_bit_operators();
Operators window_operators();
Operators resizing_operators();
Operators statistics_operators();
Operators quantizing_operators();

/// Null if it has none.
const Operator* operator_of(const Node& node);

/// What a check throws.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void leave_unless(bool condition, const std::string& reason) {
  if (!condition) throw Refusal(reason);
}

/// A constant, or one that is dequantized only for this node.
bool is_fixed_weight(const Value& value);

/// The factors of a product that can stay in 8 bits.
struct IntegerFactors {
  /// `filter_axis` is that of w which counts the outputs.
  static std::optional<IntegerFactors> of(const Tensor& x, const Tensor& w, std::size_t filter_axis,
                                          Writer& out);

  Tensor x, w;
  std::string fields;  ///< With the scales and x's zero point.
};

}  // namespace shapejit::onnx
