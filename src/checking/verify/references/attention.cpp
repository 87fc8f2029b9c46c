#include "src/checking/verify/references/tensors.hpp"

namespace shapejit::verify {
namespace {

struct Layer {
  Attention op;
  Shape q, k, v, mask;
};

Shape heads_shape(const std::vector<int64_t>& extents, std::vector<int64_t> strides) {
  if (strides.size() == 2)
    strides.insert(strides.begin(),
                   std::max(extents[1] * std::abs(strides[0]), extents[2] * std::abs(strides[1])));
  if (!strides.empty()) strides.push_back(1);
  return view_shape(extents, strides);
}

Shape mask_shape(const Attention& op, const std::vector<int64_t>& extents) {
  if (op.mask_axes.empty()) return view_shape(extents, op.mask_strides);
  const Shape own = Shape::dense(row_shape(Shape::dense(extents), op.mask_axes).extents);
  Shape shape{extents, own.strides};
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (own.extents[axis] != extents[axis]) shape.strides[axis] = 0;
  }
  return shape;
}

/// Each weight's relative error, in the units of Sum::terms, given the largest sum of a score's
/// terms' magnitudes. docs/layers.md states it.
double error_of_weights(const Layer& layer, double score_terms) {
  const Type& type = type_of(layer.op.dtype);
  if (!type.is_half()) return 4 + 2 * score_terms;
  return 8 * score_terms + 1e6 * std::ldexp(1, -type.fraction_bits() - 1) + 4 +
         0.1 * static_cast<double>(layer.k.extents[2]);
}

std::vector<Sum> attend(const Layer& layer, const Inputs& in, int64_t sample, int64_t head,
                        int64_t query) {
  const Attention& op = layer.op;
  const int64_t key_head = head / (op.heads / layer.k.extents[1]);
  const int64_t keys = op.causal ? std::min(layer.k.extents[2], query + 1) : layer.k.extents[2];
  const double scale = op.scale.value_or(1 / std::sqrt(static_cast<double>(op.width)));
  const int64_t of_query = offset_in(layer.q, {sample, head, query});
  std::vector<double> weights(keys);
  double score_terms = 0;
  for (int64_t key = 0; key < keys; ++key) {
    Sum score;
    const int64_t of_key = offset_in(layer.k, {sample, key_head, key});
    for (int64_t i = 0; i < op.width; ++i)
      score.add(scale * in[0].at(of_query + i) * in[1].at(of_key + i));
    const double mask =
        op.mask == Mask::none ? 0 : in[3].at(offset_in(layer.mask, {sample, head, query, key}));
    weights[key] = op.mask != Mask::boolean ? score.value + mask
                   : mask != 0              ? score.value
                                            : -HUGE_VAL;
    score_terms = std::max(score_terms, score.terms);
  }
  std::vector<Sum> outputs(op.width);
  const double largest = std::ranges::max(weights);
  if (largest == -HUGE_VAL) return outputs;
  for (double& weight : weights) weight = std::exp(weight - largest);
  const double total = reduced(weights, Reduction::sum, 1).value;
  for (int64_t key = 0; key < keys; ++key) {
    const int64_t of_value = offset_in(layer.v, {sample, key_head, key});
    for (int64_t i = 0; i < op.width; ++i)
      outputs[i].add(weights[key] / total * in[2].at(of_value + i));
  }
  // A weight under 2^-14 is subnormal in f16. Its value is at most 1 here.
  const double subnormal = op.dtype == DType::f16 ? 0.03 * static_cast<double>(keys) / total : 0;
  for (Sum& output : outputs)
    output.terms = output.terms * error_of_weights(layer, score_terms) + subnormal;
  return outputs;
}

}  // namespace

template <>
Reference meaning_of(const Attention& op) {
  const int64_t keys = op.keys.value_or(op.queries);
  const std::vector<int64_t> of_queries = {op.batch, op.heads, op.queries, op.width};
  const std::vector<int64_t> of_keys = {op.batch, op.kv_heads.value_or(op.heads), keys, op.width};
  const Layer layer{op, heads_shape(of_queries, op.q_strides), heads_shape(of_keys, op.k_strides),
                    heads_shape(of_keys, op.v_strides),
                    mask_shape(op, {op.batch, op.heads, op.queries, keys})};
  Reference reference{.inputs = {layer.q, layer.k, layer.v, layer.mask},
                      .y = heads_shape(of_queries, op.y_strides),
                      .terms_per_output = 2 * keys,
                      .compute =
                          [layer, memo = RowMemo<std::vector<Sum>>()](
                              const Inputs& in, const Coordinates& at, int64_t offset) {
                            return memo.get(offset - at[3], [&] {
                              return attend(layer, in, at[0], at[1], at[2]);
                            })[at[3]];
                          },
                      .is_product = false,
                      .outputs_together = op.width};
  if (op.mask == Mask::none) return reference;
  // A third is hidden, so that short rows are often hidden whole.
  reference.drawn_inputs[3] = [is_additive = op.mask == Mask::additive](std::uint64_t bits,
                                                                        int64_t /*offset*/) {
    if (bits % 3 == 0) return is_additive ? -HUGE_VAL : 0;
    return is_additive ? static_cast<double>(bits >> 58) / 16 - 2
                       : static_cast<double>(1 + (bits >> 57));
  };
  return reference;
}

}  // namespace shapejit::verify
