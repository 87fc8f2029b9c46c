// Each kind of node as a problem on its operands' places. A problem leaves out the strides that it
// can, so that they follow a run-time extent.
#include <algorithm>

#include "src/graph/schedule.hpp"

namespace shapejit::graph {
namespace {

bool anywhere(const Place& /*place*/) {
  return true;
}

std::vector<Place> operands_of(const Node& node, Scheduling& scheduling) {
  std::vector<Place> operands;
  for (const Id id : node.epilogue.values())
    operands.push_back(scheduling.place_of(id).broadcast_to(node.shape));
  return operands;
}

Place dense(Id id, Scheduling& scheduling) {
  const Place& place = scheduling.place_of(id);
  return place.is_dense() ? place : scheduling.copy_of(place);
}

bool is_channels_last(const Place& images) {
  return images.shape[1] > 1 && images.strides[1] == 1;
}

template <class Struct>
void add_on_images(Struct op, const Node& node, const std::vector<Place>& later,
                   Scheduling& scheduling) {
  const Place x = scheduling.place_of(node.inputs[0]);
  const Place y = scheduling.result(anywhere);
  // The CPU has no 8-bit kernels for nchw, and those for nhwc take any strides.
  op.layout = is_channels_last(x) || is_channels_last(y) || node.has_8_bit_factors() ? Layout::nhwc
                                                                                     : Layout::nchw;
  op.x_strides = as_nchw(x.strides);
  op.y_strides = as_nchw(y.strides);
  op.out_dtype = node.dtype;
  // A convolution has its weights before y, and its bias or scales after.
  std::vector<Place> own = later;
  own.insert(own.begin() + (later.empty() ? 0 : 1), y);
  own.insert(own.begin(), x);
  scheduling.add_step(op, own, node.epilogue, operands_of(node, scheduling));
}

void add_convolution(const Node& node, Scheduling& scheduling) {
  Conv2d conv = *node.problem.value().as<Conv2d>();
  conv.k = node.shape[1];
  conv.bias = node.has_bias();
  std::vector<Place> later = {dense(node.inputs[1], scheduling)};
  if (node.inputs.size() > 2) later.push_back(dense(node.inputs[2], scheduling));
  add_on_images(conv, node, later, scheduling);
}

/// Its weights are dense, whether it reads or writes them.
void add_convolution_of_any_pass(const Node& node, Scheduling& scheduling) {
  Conv conv = *node.problem.value().as<Conv>();
  const bool writes_weights = node.is_weight_gradient();
  std::vector<Place> own = {
      scheduling.place_of(node.inputs[0]),
      writes_weights ? scheduling.place_of(node.inputs[1]) : dense(node.inputs[1], scheduling),
      scheduling.result([&](const Place& place) { return !writes_weights || place.is_dense(); })};
  const Place& first = own[0];
  const Place& other = own[writes_weights ? 1 : 2];
  conv.layout = is_channels_last(first) || is_channels_last(other) ? Layout::nhwc : Layout::nchw;
  conv.x_strides = first.strides;
  conv.y_strides = other.strides;
  if (conv.pass == ConvPass::backward_data) std::swap(conv.x_strides, conv.y_strides);
  conv.bias = node.has_bias();
  conv.out_dtype = node.dtype;
  if (conv.bias) own.push_back(dense(node.inputs[2], scheduling));
  scheduling.add_step(conv, own, node.epilogue, operands_of(node, scheduling));
}

template <class Struct>
void add_on_tensors(Struct op, const Node& node, Scheduling& scheduling) {
  std::vector<Place> own = {scheduling.place_of(node.inputs[0])};
  if (node.op == Op::gather) own.push_back(dense(node.inputs[1], scheduling));
  own.push_back(scheduling.result(anywhere));
  op.x_strides = own.front().strides;
  op.y_strides = own.back().strides;
  op.out_dtype = node.dtype;
  scheduling.add_step(op, own, node.epilogue, operands_of(node, scheduling));
}

/// A tensor as a batch of matrices, whose rows are its axes from `first_row_axis` to before the
/// last.
struct Matrices {
  static std::optional<Matrices> of(const Place& place, std::size_t first_row_axis) {
    const std::size_t last = place.shape.size() - 1;
    const auto batch = place.stride_through(0, first_row_axis);
    const auto row = place.stride_through(first_row_axis, last);
    if (!batch || !row) return std::nullopt;
    const int64_t rows = count_of(
        {place.shape.begin() + static_cast<std::ptrdiff_t>(first_row_axis), place.shape.end() - 1});
    return Matrices{rows, place.shape.back(), *batch, *row, place.strides.back()};
  }

  bool is_stored(bool transposed) const {
    const auto [outer, inner] = transposed ? std::pair(columns, rows) : std::pair(rows, columns);
    return (inner == 1 || (transposed ? row_stride : column_stride) == 1) &&
           (outer == 1 || (leading(transposed) >= inner && leading(transposed) <= kMaxExtent));
  }
  int64_t leading(bool transposed) const {
    return transposed ? (columns > 1 ? column_stride : rows) : rows > 1 ? row_stride : columns;
  }

  int64_t rows, columns, batch_stride, row_stride, column_stride;
};

bool is_factor(const Place& place, std::size_t first_row_axis) {
  const auto matrices = Matrices::of(place, first_row_axis);
  return matrices && (matrices->is_stored(false) || matrices->is_stored(true));
}

/// A linear layer is one product, unless its operands only suit a batch of them.
std::size_t first_row_axis_of(const Node& node, const Place& a,
                              const std::vector<Place>& operands) {
  if (node.op == Op::matmul) return node.rank() - 2;
  for (std::size_t axis = 0; axis + 1 < node.rank(); ++axis) {
    const auto suits = [&](const Place& operand) {
      return Matrices::of(operand, axis).has_value();
    };
    if (is_factor(a, axis) && std::ranges::all_of(operands, suits)) return axis;
  }
  return 0;
}

void add_product(const Node& node, const Network& network, Scheduling& scheduling) {
  Gemm gemm = *node.problem.value().as<Gemm>();
  Place a = scheduling.place_of(node.inputs[0]);
  Place b = scheduling.place_of(node.inputs[1]);
  if (node.op == Op::linear) b = b.permuted({1, 0});
  std::vector<Place> operands = operands_of(node, scheduling);
  const std::size_t rows_from = first_row_axis_of(node, a, operands);
  const std::size_t b_rows_from = b.shape.size() - 2;
  if (!is_factor(a, rows_from)) a = scheduling.copy_of(a);
  if (!is_factor(b, b_rows_from)) b = scheduling.copy_of(b);
  for (Place& operand : operands) {
    if (!Matrices::of(operand, rows_from)) operand = scheduling.copy_of(operand);
    const Matrices own = Matrices::of(operand, rows_from).value();
    operand.strides = {own.batch_stride, own.row_stride, own.column_stride};
  }
  const Place c = scheduling.result([&](const Place& place) {
    const auto matrices = Matrices::of(place, rows_from);
    return matrices && matrices->is_stored(false);
  });
  const Matrices left = Matrices::of(a, rows_from).value();
  const Matrices right = Matrices::of(b, b_rows_from).value();
  const Matrices out = Matrices::of(c, rows_from).value();
  std::tie(gemm.m, gemm.n, gemm.k) = std::tie(out.rows, out.columns, left.columns);
  gemm.batch = count_of(node.shape) / (gemm.m * gemm.n);
  gemm.ta = !left.is_stored(false);
  gemm.tb = !right.is_stored(false);
  gemm.lda = left.leading(gemm.ta);
  gemm.ldb = right.leading(gemm.tb);
  gemm.ldc = out.leading(false);
  std::tie(gemm.stride_a, gemm.stride_b, gemm.stride_c) =
      std::tie(left.batch_stride, right.batch_stride, out.batch_stride);
  if (node.op == Op::linear && network[node.inputs[1]].is_constant) gemm.prepack = Prepack::b;
  gemm.bias = node.has_bias();
  gemm.out_dtype = node.dtype;
  std::vector<Place> own = {a, b, c};
  if (node.inputs.size() > 2) own.push_back(dense(node.inputs[2], scheduling));
  scheduling.add_step(gemm, own, node.epilogue, operands);
}

bool is_one_matrix(const Place& place) {
  const auto matrix = Matrices::of(place, 0);
  return matrix && matrix->is_stored(false);
}

/// With strides for only its rows and columns.
Place as_matrix(Place place, Scheduling& scheduling) {
  if (!Matrices::of(place, 0)) place = scheduling.copy_of(place);
  const Matrices own = Matrices::of(place, 0).value();
  place.strides = {own.row_stride, own.column_stride};
  return place;
}

void add_narrow_product(const Node& node, const Network& network, Scheduling& scheduling) {
  Linear op = *node.problem.value().as<Linear>();
  op.n = node.shape.back();
  op.m = count_of(node.shape) / op.n;
  op.out_dtype = node.dtype;
  op.prepack = !scheduling.is_for_cuda() && network[node.inputs[1]].is_constant;
  const std::vector<OperandInfo> table = Problem(op).operands();
  std::vector<Place> own;
  for (const Id id : node.inputs) own.push_back(scheduling.place_of(id));
  if (!is_one_matrix(own[0])) own[0] = scheduling.copy_of(own[0]);
  if (!own[1].has_dense_rows()) own[1] = scheduling.copy_of(own[1]);
  op.w_strides = own[1].strides;
  const bool is_fp8 = op.dtype == DType::e4m3;
  if (is_fp8) {
    Extents shape = node.shape;
    shape.back() = table[2].shape.back();
    own[2] = own[2].broadcast_to(shape);
    // Its stride between groups would follow a run-time extent.
    if (scheduling.varies() && !own[2].has_dense_rows()) own[2] = scheduling.copy_of(own[2]);
    own[2] = as_matrix(own[2], scheduling);
    op.x_scales_strides = own[2].strides;
    op.w_scales_strides = own[3].broadcast_to(table[3].shape).strides;
  }
  for (std::size_t input = is_fp8 ? 4 : 2; input < own.size(); ++input)
    own[input] = dense(node.inputs[input], scheduling);
  std::vector<Place> operands = operands_of(node, scheduling);
  for (Place& operand : operands) operand = as_matrix(operand, scheduling);
  own.push_back(scheduling.result(is_one_matrix));
  op.ldx = Matrices::of(own.front(), 0).value().leading(false);
  op.ldy = Matrices::of(own.back(), 0).value().leading(false);
  scheduling.add_step(op, own, node.epilogue, operands);
}

Extents strides_of_heads(const Place& heads) {
  const Extents strides = heads.broadcast_to(heads.shape).strides;
  const int64_t implied =
      std::max(heads.shape[1] * std::abs(strides[1]), heads.shape[2] * std::abs(strides[2]));
  if (heads.is_dense()) return {};
  if (heads.shape[0] == 1 || strides[0] == implied) return {strides[1], strides[2]};
  return {strides[0], strides[1], strides[2]};
}

void add_attention(const Node& node, Scheduling& scheduling) {
  Attention op = *node.problem.value().as<Attention>();
  std::vector<Place> own;
  for (const Id id : std::span(node.inputs).first(3)) {
    const Place& place = scheduling.place_of(id);
    own.push_back(place.has_dense_rows() ? place : scheduling.copy_of(place));
  }
  if (op.mask != Mask::none) {
    const Place& given = scheduling.place_of(node.inputs[3]);
    const Place& mask =
        own.emplace_back(given.broadcast_to({op.batch, op.heads, op.queries, op.keys.value()}));
    for (int64_t axis = 0; axis < 4 && given.is_dense(); ++axis) {
      if (mask.strides[axis] != 0) op.mask_axes.push_back(axis);
    }
    if (op.mask_axes.empty()) op.mask_strides = mask.strides;
  }
  // Its strides in a larger tensor would not follow a run-time extent.
  own.push_back(scheduling.result([&](const Place& y) {
    return y.has_dense_rows() && (!scheduling.varies() || y.permuted(y.order()).is_dense());
  }));
  op.q_strides = strides_of_heads(own[0]);
  op.k_strides = strides_of_heads(own[1]);
  op.v_strides = strides_of_heads(own[2]);
  op.y_strides = strides_of_heads(own.back());
  if (op.keys == op.queries) op.keys.reset();
  scheduling.add_step(op, own, Term::acc(), {});
}

}  // namespace

void add_steps(const Node& node, const Network& network, Scheduling& scheduling) {
  const Problem& problem = node.problem.value();
  if (node.op == Op::conv2d) add_convolution(node, scheduling);
  if (node.op == Op::conv) add_convolution_of_any_pass(node, scheduling);
  if (node.op == Op::linear || node.op == Op::matmul) add_product(node, network, scheduling);
  if (node.op == Op::narrow_linear) add_narrow_product(node, network, scheduling);
  if (node.op == Op::reduce) add_on_tensors(*problem.as<Reduce>(), node, scheduling);
  if (node.op == Op::normalize) add_on_tensors(*problem.as<Normalize>(), node, scheduling);
  if (node.op == Op::gather) add_on_tensors(*problem.as<Gather>(), node, scheduling);
  if (node.op == Op::pool2d) add_on_images(*problem.as<Pool2d>(), node, {}, scheduling);
  if (node.op == Op::resize2d) add_on_images(*problem.as<Resize2d>(), node, {}, scheduling);
  if (node.op == Op::attention) add_attention(node, scheduling);
}

/// In y's order and without axes of extent 1, most of its operands are dense.
void add_elementwise_step(Place x, Place y, const Term& term, std::vector<Place> operands,
                          Scheduling& scheduling) {
  Extents axes = y.order();
  std::erase_if(axes, [&](int64_t axis) { return y.shape[axis] == 1; });
  x = x.permuted(axes);
  y = y.permuted(axes);
  for (Place& operand : operands) operand = operand.permuted(axes);
  scheduling.add_step(Elementwise{y.shape, x.strides, y.strides, x.dtype, y.dtype}, {x, y}, term,
                      operands);
}

}  // namespace shapejit::graph
