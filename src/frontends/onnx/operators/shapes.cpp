// Operators that read a shape, change only that, or make a tensor from one.
#include <cmath>

#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

Tensors shape_of(const Visit& v) {
  const int64_t rank = std::ssize(v[0].shape);
  const auto bound = [&](const char* attribute, int64_t absent) {
    const int64_t given = v.node.integer(attribute, absent);
    return v[0].shape.begin() + std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  return {known_indices({bound("start", 0), std::max(bound("start", 0), bound("end", rank))})};
}

Tensors size_of(const Visit& v) {
  return {known_tensor(Type::s64, {}, {static_cast<Number>(count_of(v[0].shape))})};
}

Tensors range(const Visit& v) {
  const Type type = v[0].type;
  const Number start = v[0].numbers().at(0);
  const Number step = v[2].numbers().at(0);
  const Number span = converted(type, v[1].numbers().at(0) - start);
  const double count = std::ceil(static_cast<double>(span) / static_cast<double>(step));
  require<InvalidArgument>(step != 0 && count < 1 << 27, "", "it has no end, or is too long");
  Numbers numbers(static_cast<std::size_t>(std::max(count, 0.0)));
  // Each follows from the last, as in ONNX's definition.
  for (Number next = start; Number & number : numbers)
    number = std::exchange(next, converted(type, next + step));
  return {known_tensor(type, {std::ssize(numbers)}, numbers)};
}

Tensors constant_of_shape(const Visit& v) {
  return {v.out.filled(v.node.outputs[0]->type, v[0].integers(), v.node.get<Number>("value", 0))};
}

Tensors reshape(const Visit& v) {
  Shape shape = v[1].integers();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && v.node.integer("allowzero", 0) == 0)
      shape[axis] = v[0].shape[checked_axis(static_cast<int64_t>(axis), v[0].rank())];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const auto without_zeros = [](Shape extents) {
      std::erase(extents, 0);
      return count_of(extents);
    };
    *open = count_of(shape) > 0 ? count_of(v[0].shape) / count_of(shape)
                                : without_zeros(v[0].shape) / without_zeros(shape);
  }
  return {v.out.reshaped(v[0], shape)};
}

Tensors flatten(const Visit& v) {
  const std::span<const int64_t> shape = v[0].shape;
  const int64_t given = v.node.integer("axis", 1);
  const std::size_t axis = checked_axis(given, shape.size() + (given < 0 ? 0 : 1));
  return {v.out.reshaped(v[0], {count_of(shape.first(axis)), count_of(shape.subspan(axis))})};
}

Tensors squeeze(const Visit& v) {
  const Shape axes = v.list("axes", 1).value_or(Shape());
  Shape shape = v[0].shape;
  for (const int64_t axis : axes) {
    const std::size_t own = checked_axis(axis, shape.size());
    require<InvalidArgument>(v[0].shape[own] == 1, "", "axis {} of {} is not 1", axis,
                             text_of(v[0].shape));
    shape[own] = -1;
  }
  std::erase(shape, axes.empty() ? 1 : -1);
  return {v.out.reshaped(v[0], shape)};
}

Tensors unsqueeze(const Visit& v) {
  const Shape axes = v.list("axes", 1).value_or(Shape());
  Shape shape(v[0].rank() + axes.size(), -1);
  for (const int64_t axis : axes) {
    require<InvalidArgument>(std::exchange(shape[checked_axis(axis, shape.size())], 1) == -1, "",
                             "axis {} is listed twice", axis);
  }
  for (auto next = v[0].shape.begin(); int64_t& extent : shape) {
    if (extent == -1) extent = *next++;
  }
  return {v.out.reshaped(v[0], shape)};
}

}  // namespace

Operators shape_operators() {
  constexpr auto kAny = Operator::Takes::any_data;
  constexpr auto kReshapes = Operator::Takes::only_reshapes;
  using enum Operator::Work;
  const auto identity = [](const Visit& v) { return Tensors{v[0]}; };
  return {{"Shape", shape_of, "start end", kAny, only_on_host},
          {"Size", size_of, "", kAny, only_on_host},
          {"Range", range, "", kAny, only_on_host, {0, 1, 2}},
          {"ConstantOfShape", constant_of_shape, "value", kAny, also_on_host, {0}},
          {"Identity", identity, "", kReshapes, also_on_host},
          {"Reshape", reshape, "allowzero", kReshapes, also_on_host, {1}},
          {"Flatten", flatten, "axis", kReshapes, also_on_host},
          {"Squeeze", squeeze, "axes", kReshapes, also_on_host, {1}},
          {"Unsqueeze", unsqueeze, "axes", kReshapes, also_on_host, {1}}};
}

}  // namespace shapejit::onnx
