// Reductions and normalizations.
#include <set>

#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

/// `before` and `after` are the expressions around it, if it has any.
Operator reduction(std::string_view name, std::string_view kind, const std::string& before = "",
                   const std::string& after = "") {
  const auto write = [=](const Visit& v) {
    const auto mapped = [&](const std::string& expression, const Tensor& x, Type type) {
      return expression.empty() && type == x.type
                 ? x
                 : v.out.computed(type, {expression.empty() ? "{0}" : expression}, {x});
    };
    Shape given = v.list("axes", 1).value_or(Shape());
    if (given.empty() && v.node.integer("noop_with_empty_axes", 0) == 0)
      given = axes_between(0, v[0].rank());
    std::set<int64_t> axes;
    for (const int64_t axis : given)
      axes.insert(static_cast<int64_t>(checked_axis(axis, v[0].rank())));
    // Squares may leave the range of halves.
    const Tensor terms = mapped(before, v[0], before.empty() ? v[0].type : Type::f32);
    const Tensor y =
        mapped(after, v.out.reduced(terms, {axes.begin(), axes.end()}, kind), v[0].type);
    Shape shape;
    for (int64_t axis = 0; axis < std::ssize(y.shape); ++axis) {
      if (!axes.contains(axis) || v.node.integer("keepdims", 1) != 0)
        shape.push_back(y.shape[axis]);
    }
    return Tensors{v.out.reshaped(y, shape)};
  };
  return {name,
          write,
          "axes keepdims noop_with_empty_axes",
          Operator::Takes::floats,
          Operator::Work::light,
          {1}};
}

Operator global_pool(std::string_view name, std::string_view kind) {
  return {name, [=](const Visit& v) {
            return Tensors{v.out.reduced(v[0], axes_between(2, v[0].rank()), kind)};
          }};
}

Tensor normalized(const Visit& v, const Shape& axes, std::string_view kind,
                  const std::string& more = "") {
  require<InvalidArgument>(!axes.empty(), "", "{} has too few axes", text_of(v[0].shape));
  const std::string eps =
      kind == "softmax" ? "" : fmt::format(" eps={}", v.node.real("epsilon", 1e-5F));
  return v.out.add(v[0].type, v[0].shape, "normalize",
                   fmt::format("x={} axes={} kind={}{}{}", v.out.name_of(v[0]),
                               fmt::join(axes, ","), kind, eps, more));
}

Shape axes_from_attribute(const Visit& v, int64_t absent) {
  return axes_between(checked_axis(v.node.integer("axis", absent), v[0].rank()), v[0].rank());
}

Tensors softmax(const Visit& v) {
  const Shape axes =
      v.node.version < 13 ? axes_from_attribute(v, 1) : Shape{axes_from_attribute(v, -1)[0]};
  return {normalized(v, axes, "softmax")};
}

Tensors layer_normalization(const Visit& v) {
  const bool has_bias = v.node.has_input(2);
  Tensors operands = {normalized(v, axes_from_attribute(v, -1),
                                 v.node.op == "LayerNormalization" ? "layer" : "rms"),
                      v[1]};
  if (has_bias) operands.push_back(v[2]);
  return {v.out.computed(v.node.outputs[0]->type, {has_bias ? "{0} * {1} + {2}" : "{0} * {1}"},
                         operands)};
}

Tensor by_channel(const Visit& v, std::size_t position) {
  return v.out.reshaped(v[position], v[0].rank() > 1 ? shape_along(v[0].shape, 1) : Shape{1});
}

Tensors with_weight_and_bias(const Visit& v, const Tensor& x) {
  return {v.out.computed(x.type, {"{0} * {1} + {2}"}, {x, by_channel(v, 1), by_channel(v, 2)})};
}

Tensors instance_normalization(const Visit& v) {
  return with_weight_and_bias(v, normalized(v, axes_between(2, v[0].rank()), "layer"));
}

Tensors group_normalization(const Visit& v) {
  return with_weight_and_bias(
      v, normalized(v, axes_between(1, v[0].rank()), "layer",
                    fmt::format(" groups={}", v.node.integer("num_groups", 1))));
}

Tensors batch_normalization(const Visit& v) {
  const Tensor x = v[0].rank() == 1 ? v.out.reshaped(v[0], {v[0].shape[0], 1}) : v[0];
  std::string fields = fmt::format("eps={} x={}", v.node.real("epsilon", 1e-5F), v.out.name_of(x));
  for (std::size_t position = 1; const char* field : {"weight", "bias", "mean", "variance"})
    fields += fmt::format(" {}={}", field, v.out.name_of(v[position++]));
  return {v.out.reshaped(v.out.add(x.type, x.shape, "batch_norm", fields), v[0].shape)};
}

}  // namespace

Operators statistics_operators() {
  constexpr auto kFloats = Operator::Takes::floats;
  constexpr auto kLight = Operator::Work::light;
  const auto check_groups = [](const Node& node) {
    leave_unless(node.version >= 21, "its weights are by group, as before opset 21");
  };
  const auto check_batch = [](const Node& node) {
    leave_unless(node.integer("training_mode", 0) == 0 && node.integer("spatial", 1) == 1,
                 "it is for training, or not spatial");
  };
  return {reduction("ReduceSum", "sum"),
          reduction("ReduceMean", "mean"),
          reduction("ReduceMax", "max"),
          reduction("ReduceMin", "max", "-{0}", "-{0}"),
          reduction("ReduceL1", "sum", "abs({0})"),
          reduction("ReduceL2", "sum", "{0} * {0}", "sqrt({0})"),
          reduction("ReduceSumSquare", "sum", "{0} * {0}"),
          global_pool("GlobalAveragePool", "mean"),
          global_pool("GlobalMaxPool", "max"),
          {"Softmax", softmax, "axis"},
          {"LayerNormalization", layer_normalization, "axis epsilon stash_type"},
          {"RMSNormalization", layer_normalization, "axis epsilon stash_type"},
          {"SimplifiedLayerNormalization", layer_normalization, "axis epsilon stash_type"},
          {"InstanceNormalization", instance_normalization, "epsilon"},
          {"GroupNormalization",
           group_normalization,
           "epsilon num_groups stash_type",
           kFloats,
           kLight,
           {},
           check_groups},
          {"BatchNormalization",
           batch_normalization,
           "epsilon momentum spatial training_mode",
           kFloats,
           kLight,
           {},
           check_batch}};
}

}  // namespace shapejit::onnx
