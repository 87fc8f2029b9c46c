#include "src/checking/sweep/graph_nodes.hpp"

#include <fmt/args.h>

#include <numeric>

#include "src/core/tensors.hpp"

namespace shapejit::sweep {
namespace {

using Name = GraphNodes::Name;

/// So that it broadcasts along axis 1 of x.
Array by_channel(const Array& values, const Array& x) {
  Extents shape(x.extents().size() - 1, 1);
  shape.front() = -1;
  return values.reshaped(shape);
}

std::string field_of(const Name& bias) {
  return bias.empty() ? "" : " bias=" + bias;
}

/// b is a matrix, or has a's batch axes.
Array product_of(const Evaluation& values, const Array& a, const Array& b) {
  Extents shape = a.extents();
  const int64_t k = std::exchange(shape.back(), b.extents().back());
  const int64_t batch = b.shape.count() / k / shape.back();
  const Gemm gemm{.m = a.shape.count() / k / batch, .n = shape.back(), .k = k, .batch = batch};
  return values.result_of(gemm, {a, b}).reshaped(shape);
}

}  // namespace

Name GraphNodes::elementwise(std::string_view form, const std::vector<Name>& operands) {
  fmt::dynamic_format_arg_store<fmt::format_context> names;
  for (const Name& name : operands) names.push_back(name);
  const std::string expression = fmt::vformat(form, names);
  return node("elementwise epilogue=" + expression, [&](const Evaluation& values) {
    std::map<std::string, Array> arrays;
    for (const Name& name : operands) arrays.emplace(name, values[name]);
    return values.result_of(expression, arrays);
  });
}

Name GraphNodes::permute(const Name& x, const Extents& axes) {
  return node(fmt::format("permute x={} perm={}", x, fmt::join(axes, ",")),
              [&](const Evaluation& values) { return values[x].permuted(axes); });
}

Name GraphNodes::transpose(const Name& x) {
  Extents axes(shape_of(x).size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes.end()[-1], axes.end()[-2]);
  return permute(x, axes);
}

Name GraphNodes::reshape(const Name& x, const Extents& shape) {
  return node(fmt::format("reshape x={} shape={}", x, shape_text(shape)),
              [&](const Evaluation& values) { return values[x].reshaped(shape); });
}

Name GraphNodes::slice(const Name& x, int64_t axis, int64_t start, int64_t step) {
  return node(fmt::format("slice x={} axis={} start={} step={}", x, axis, start, step),
              [&](const Evaluation& values) { return values[x].sliced(axis, start, step); });
}

Name GraphNodes::expand(const Name& x, const Extents& shape) {
  return node(fmt::format("expand x={} shape={}", x, shape_text(shape)),
              [&](const Evaluation& values) { return values[x].expanded(shape); });
}

Name GraphNodes::concat(const std::vector<Name>& parts, int64_t axis) {
  return node(fmt::format("concat x={} axis={}", fmt::join(parts, ","), axis),
              [&](const Evaluation& values) {
                Array whole = values[parts.front()];
                for (const Name& part : std::span(parts).subspan(1))
                  whole = whole.followed_by(values[part], axis);
                return whole;
              });
}

Name GraphNodes::batch_norm(const Name& x, const std::array<Name, 4>& of_channels) {
  return node(fmt::format("batch_norm x={} mean={} variance={} weight={} bias={} eps=0.125", x,
                          of_channels[0], of_channels[1], of_channels[2], of_channels[3]),
              [&](const Evaluation& values) {
                std::map<std::string, Array> arrays = {{"x", values[x]}};
                for (std::size_t i = 0; const char* name : {"m", "v", "w", "b"})
                  arrays.emplace(name, by_channel(values[of_channels[i++]], values[x]));
                return values.result_of("(x-m)/sqrt(v+0.125)*w+b", arrays);
              });
}

Name GraphNodes::convolution(const Name& x, const Name& w, const Name& bias, bool is_transposed,
                             int64_t stride, int64_t groups) {
  const Extents filters = shape_of(w);
  const std::string operation =
      fmt::format("conv{}{}d", is_transposed ? "_transpose" : "", filters.size() - 2);
  const std::string fields =
      fmt::format("stride={} pad={} groups={}", stride, filters.back() / 2, groups);
  return node(
      fmt::format("{} x={} w={}{} {}", operation, x, w, field_of(bias), fields),
      [&](const Evaluation& values) {
        const Problem problem =
            fmt::format("{} x={} k={} kernel={} {}", operation, shape_text(values[x].extents()),
                        is_transposed ? filters[1] * groups : filters[0],
                        shape_text({filters.begin() + 2, filters.end()}), fields);
        Array sums = values.result_of(problem, {values[x], values[w]});
        if (bias.empty()) return sums;
        return values.result_of("y+b", {{"y", sums}, {"b", by_channel(values[bias], sums)}});
      });
}

Name GraphNodes::linear(const Name& x, const Name& w, const Name& bias) {
  return node(fmt::format("linear x={} w={}{}", x, w, field_of(bias)),
              [&](const Evaluation& values) {
                Array sums = product_of(values, values[x], values[w].permuted({1, 0}));
                if (bias.empty()) return sums;
                return values.result_of("y+b", {{"y", sums}, {"b", values[bias]}});
              });
}

Name GraphNodes::matmul(const Name& a, const Name& b) {
  return node(fmt::format("matmul a={} b={}", a, b),
              [&](const Evaluation& values) { return product_of(values, values[a], values[b]); });
}

Name GraphNodes::layer(const std::string& operation, const Name& x, const std::string& fields) {
  return node(fmt::format("{} x={} {}", operation, x, fields), [&](const Evaluation& values) {
    const Problem problem =
        fmt::format("{} {}={} {}", operation, operation.ends_with("2d") ? "x" : "shape",
                    shape_text(values[x].extents()), fields);
    return values.result_of(problem, {values[x]});
  });
}

Name GraphNodes::attention(const Name& q, const Name& k, const Name& v, const Name& mask,
                           bool is_causal) {
  return node(fmt::format("attention q={} k={} v={} mask={} causal={:d}", q, k, v, mask, is_causal),
              [&](const Evaluation& values) {
                const Extents& shape = values[q].extents();
                const Attention op{.batch = shape[0],
                                   .heads = shape[1],
                                   .queries = shape[2],
                                   .width = shape[3],
                                   .causal = is_causal,
                                   .mask = Mask::additive,
                                   .mask_axes = {3}};
                return values.result_of(op, {values[q], values[k], values[v], values[mask]});
              });
}

}  // namespace shapejit::sweep
