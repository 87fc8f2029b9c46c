#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

/// Of two tensors with two axes or more.
Tensor product_of_matrices(Tensor a, Tensor b, Writer& out) {
  const int64_t terms = a.shape.back();
  require<InvalidArgument>(terms == b.shape[b.rank() - 2], "", "{} cannot be multiplied by {}",
                           text_of(a.shape), text_of(b.shape));
  const Shape batch =
      broadcast({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  const auto batch_of = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const Shape shape = batch_of(a.shape[a.rank() - 2], b.shape.back());
  if (terms == 0) return out.filled(a.type, shape, 0);
  if (b.rank() > 2) {
    a = out.expanded(a, batch_of(a.shape[a.rank() - 2], terms));
    b = out.expanded(b, batch_of(terms, b.shape.back()));
  }
  const std::string left = out.name_of(a);
  return out.add(a.type, shape, "matmul", fmt::format("a={} b={}", left, out.name_of(b)));
}

/// Of x by a matrix w that has its filters along that axis.
Tensor linear(const Tensor& x, const Tensor& w, std::size_t filter_axis, Writer& out) {
  const auto factors = IntegerFactors::of(x, w, filter_axis, out);
  if (!factors) return product_of_matrices(x, filter_axis == 1 ? w : out.permuted(w, {1, 0}), out);
  Shape shape = x.shape;
  shape.back() = w.shape[filter_axis];
  const std::string left = out.name_of(factors->x);
  const Tensor filters = filter_axis == 0 ? factors->w : out.permuted(factors->w, {1, 0});
  return out.add(Type::f32, shape, "linear",
                 fmt::format("x={} w={} {}", left, out.name_of(filters), factors->fields));
}

Tensors matmul(const Visit& v) {
  require<InvalidArgument>(v[0].rank() > 0 && v[1].rank() > 0, "", "a factor has no axes");
  const Tensor a = v[0].rank() > 1 ? v[0] : v.out.reshaped(v[0], {1, v[0].shape[0]});
  const Tensor b = v[1].rank() > 1 ? v[1] : v.out.reshaped(v[1], {v[1].shape[0], 1});
  const Tensor y = b.rank() == 2 ? linear(a, b, 1, v.out) : product_of_matrices(a, b, v.out);
  Shape shape = y.shape;
  if (v[0].rank() == 1) shape.erase(shape.end() - 2);
  if (v[1].rank() == 1) shape.pop_back();
  return {v.out.reshaped(y, shape)};
}

Tensors gemm(const Visit& v) {
  require<InvalidArgument>(v[0].rank() == 2 && v[1].rank() == 2, "", "a factor is no matrix");
  const Tensor a = v.node.integer("transA", 0) == 0 ? v[0] : v.out.permuted(v[0], {1, 0});
  Tensor y = linear(a, v[1], v.node.integer("transB", 0) == 0 ? 1 : 0, v.out);
  const auto scaled = [&](const Tensor& x, const char* attribute) {
    const Tensor factor = known_tensor(x.type, {}, {v.node.real(attribute, 1)});
    return factor.numbers()[0] == 1 ? x : v.out.computed(x.type, {"{0} * {1}"}, {x, factor});
  };
  y = scaled(y, "alpha");
  if (!v.node.has_input(2) || v.node.real("beta", 1) == 0) return {y};
  require<InvalidArgument>(broadcast(y.shape, v[2].shape) == y.shape, "",
                           "{} does not broadcast to {}", text_of(v[2].shape), text_of(y.shape));
  return {v.out.computed(y.type, {"{0} + {1}"}, {y, scaled(v[2], "beta")})};
}

}  // namespace

Operators product_operators() {
  return {
      {"MatMul", matmul, "", Operator::Takes::floats, Operator::Work::heavy},
      {"Gemm", gemm, "alpha beta transA transB", Operator::Takes::floats, Operator::Work::heavy}};
}

}  // namespace shapejit::onnx
