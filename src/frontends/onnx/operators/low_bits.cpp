// ONNX Runtime's MatMulNBits. Its weights have a row for each filter, in blocks that share a scale,
// and two values of 4 bits lie in a byte with the first in its low half.
#include <bit>

#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

constexpr std::size_t kWeights = 1, kScales = 2, kZeros = 3, kGroupIndices = 4, kBias = 5;
constexpr int64_t kLongestGroup = 128;

struct Blocks {
  explicit Blocks(const Node& node)
      : n(node.integer("N", 0)),
        k(node.integer("K", 0)),
        bits(node.integer("bits", 4)),
        size(node.integer("block_size", 0)) {}

  int64_t count() const { return ceil_div(k, size); }
  int64_t group() const { return std::min(size, kLongestGroup); }

  int64_t n, k, bits, size;
};

/// The first values of each filter's row, in a byte each. The graph works this out once.
Tensor unpacked(const Tensor& packed, const Blocks& blocks, int64_t count, Writer& out) {
  const int64_t bytes = count_of(packed.shape) / blocks.n;
  Tensor values = out.reshaped(packed, {blocks.n, bytes, 1});
  if (blocks.bits == 4) {
    // Storing a byte rounds to the nearest.
    const Tensor high = out.computed(Type::u8, {"({0} - 7.5) / 16"}, {values});
    values =
        out.concatenated({out.computed(Type::u8, {"{0} - 16 * {1}"}, {values, high}), high}, 2);
  }
  return out.sliced(out.reshaped(values, {blocks.n, bytes * 8 / blocks.bits}), 1, 0, count);
}

/// From filters x blocks to groups x filters.
std::string by_group(const Tensor& by_block, const Blocks& blocks, Writer& out) {
  const int64_t parts = blocks.size / blocks.group();
  const Tensor repeated =
      out.concatenated(Tensors(parts, out.reshaped(by_block, {blocks.n, blocks.count(), 1})), 2);
  const Tensor all = out.reshaped(repeated, {blocks.n, blocks.count() * parts});
  return out.name_of(
      out.permuted(out.sliced(all, 1, 0, ceil_div(blocks.k, blocks.group())), {1, 0}));
}

Tensors low_bit_product(const Visit& v) {
  const Blocks blocks(v.node);
  require<InvalidArgument>(v[0].rank() > 0 && v[0].shape.back() == blocks.k, "",
                           "{} does not have rows of {}", text_of(v[0].shape), blocks.k);
  Shape shape = v[0].shape;
  shape.back() = blocks.n;
  std::string fields = "x=" + v.out.name_of(v[0]);
  fields += " w=" + v.out.name_of(unpacked(v[kWeights], blocks, blocks.k, v.out));
  fields += fmt::format(" bits={} group={} w_scales={}", blocks.bits, blocks.group(),
                        by_group(v[kScales], blocks, v.out));
  if (v.node.has_input(kZeros))
    fields +=
        " w_zeros=" + by_group(unpacked(v[kZeros], blocks, blocks.count(), v.out), blocks, v.out);
  if (v.node.has_input(kBias)) fields += " bias=" + v.out.name_of(v[kBias]);
  return {v.out.add(v[0].type, shape, "linear", fields)};
}

void check_low_bit_product(const Node& node) {
  const Blocks blocks(node);
  leave_unless(blocks.bits == 4 || blocks.bits == 8, "its weights have neither 4 bits nor 8");
  leave_unless(
      blocks.size >= 32 && blocks.size <= 1024 && std::has_single_bit<std::uint64_t>(blocks.size),
      "its blocks do not have 32 to 1,024 weights");
  leave_unless(node.integer("weight_prepacked", 0) == 0,
               "its weights are packed for another kernel");
  leave_unless(!node.has_input(kGroupIndices), "its groups are shuffled");
  leave_unless(blocks.k <= 1 << 20 && blocks.k > 0 && blocks.n > 1 && blocks.n <= 1 << 29,
               "its weights are too few or too many");
  const auto is_constant = [&](std::size_t position, Type type, int64_t of_a_filter) {
    const Value& value = node.input(position);
    return value.constant && value.type == type && count_of(value.shape) == blocks.n * of_a_filter;
  };
  leave_unless(is_constant(kWeights, Type::u8, blocks.count() * blocks.size * blocks.bits / 8) &&
                   is_constant(kScales, node.input(0).type, blocks.count()),
               "its weights or scales are no constants of the usual size");
  leave_unless(!node.has_input(kZeros) ||
                   is_constant(kZeros, Type::u8, ceil_div(blocks.count() * blocks.bits, 8)),
               "its zero points are no packed constants");
}

}  // namespace

Operators low_bit_operators() {
  return {{"com.microsoft.MatMulNBits",
           low_bit_product,
           "K N bits block_size accuracy_level weight_prepacked",
           Operator::Takes::any_data,
           Operator::Work::heavy,
           {},
           check_low_bit_product}};
}

}  // namespace shapejit::onnx
