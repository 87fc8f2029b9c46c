// Writes a graph's statements for tensors whose shapes are those of one call.
//
// Shapes and indices are worked out on the host as it goes, and a tensor with no elements gets no
// statement. Each extent is written in brackets, so that statements.hpp can find it.
#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "src/frontends/onnx/model.hpp"

namespace shapejit::onnx {

struct Tensor {
  struct Quantized;

  std::size_t rank() const { return shape.size(); }
  bool is_empty() const { return count_of(shape) == 0; }
  bool is_known() const { return known != nullptr || (source != nullptr && source->constant); }
  /// These two take one that is known.
  Numbers numbers() const;
  Shape integers() const;

  Type type = Type::none;
  Shape shape{};
  std::string name{};             ///< Of its statement, if one computes it.
  const Value* source = nullptr;  ///< If it is a constant or an input of the region.
  std::shared_ptr<const Numbers> known{};
  std::shared_ptr<const Quantized> quantized{};  ///< What it was dequantized from.
};

struct Tensor::Quantized {
  Tensor values, scale, zero;  ///< The last two broadcast against the first.
};

Tensor known_tensor(Type type, Shape shape, Numbers numbers);
Tensor known_indices(const Shape& indices);

/// An elementwise function.
struct Function {
  std::string expression;  ///< With {0} for its first operand.
  std::function<Number(std::span<const Number>)> on_host{};
};

class Writer {
 public:
  /// An input of the graph: one of the region's, or else these bytes.
  struct Input {
    const Value* source;
    Bytes bytes;
  };

  /// States the tensor first, if it is an input, a constant or known.
  std::string name_of(const Tensor& x);
  Tensor add(Type type, Shape shape, std::string_view operation, std::string_view fields);

  Tensor reshaped(const Tensor& x, const Shape& shape);
  Tensor permuted(const Tensor& x, const Shape& permutation);
  Tensor expanded(const Tensor& x, const Shape& shape);
  Tensor sliced(const Tensor& x, std::size_t axis, int64_t start, int64_t count, int64_t step = 1);
  Tensor gathered(const Tensor& x, std::size_t axis, const Tensor& indices);
  Tensor concatenated(std::vector<Tensor> parts, std::size_t axis);
  Tensor filled(Type type, const Shape& shape, Number number);
  Tensor computed(Type type, const Function& function, const std::vector<Tensor>& operands);
  /// It keeps the axes. `kind` is sum, mean or max.
  Tensor reduced(const Tensor& x, const Shape& axes, std::string_view kind);

  bool is_for_cuda = false;
  /// While it is set, all operands are known, and so is each result.
  bool is_on_host = false;
  bool makes_mask = false;  ///< An exception to that: a kernel may compute this result.
  std::string text;
  std::vector<Input> inputs;
  std::map<std::string, const Value*> constants;  ///< By their statements' names.

 private:
  // An input may be stated with several shapes and types.
  std::map<std::pair<const Value*, std::string>, std::string> names_of_sources_;
  std::unordered_map<std::string, Tensor> computed_;  // By their fields.
  int statements_ = 0;
};

/// That of a vector which broadcasts along this axis of `whole`.
inline Shape shape_along(const Shape& whole, std::size_t axis) {
  Shape shape(whole.size() - axis, 1);
  shape[0] = whole[axis];
  return shape;
}

/// From `first` to before `end`.
Shape axes_between(std::size_t first, std::size_t end);

}  // namespace shapejit::onnx
