#include "src/checking/sweep/problems/tensors.hpp"

namespace shapejit::sweep {
namespace {

/// Dense, as one of three parts of a projection, or with gaps.
std::vector<int64_t> random_heads(int64_t heads, int64_t tokens, int64_t width, Random& random) {
  if (random.one_in(2)) return {};
  if (!random.one_in(3)) return {width, random.pick({1, 3}) * heads * width};
  const int64_t token = width + random.pick({0, 1, 8});
  const int64_t head = tokens * token + random.pick({0, 8});
  return {heads * head, random.one_in(4) ? -head : head, random.one_in(4) ? -token : token};
}

Problem random_attention(const Target& target, Random& random) {
  const int64_t kv_heads = random.between(1, 3);
  const bool decodes = random.one_in(4);
  Attention op{.batch = random.between(1, 3),
               .heads = kv_heads * random.pick({1, 1, 2, 3}),
               .kv_heads = kv_heads,
               .queries = random.between(1, decodes ? 3 : random.pick({20, 80, 280})),
               .width = random.one_in(4) ? random.between(1, 128)
                                         : random.pick({16, 24, 32, 40, 64, 64, 80, 96, 128}),
               .causal = random.one_in(3),
               .mask = random_value<Mask>(random)};
  if (decodes || random.one_in(2))
    op.keys = random.between(1, random.pick({4, 70, decodes ? 1500 : 300}));
  const int64_t keys = op.keys.value_or(op.queries);
  // A large scale leaves a few keys with most of the weight.
  if (random.one_in(2)) op.scale = random.pick({-0.5, 0.0, 0.25, 1.0, 3.0});
  if (op.mask != Mask::none && random.one_in(2)) {
    op.mask_axes = random.one_in(2) ? std::vector<int64_t>{0, 3} : random_axes(4, random);
  } else if (op.mask != Mask::none) {
    op.mask_strides = random_tensor_view({op.batch, op.heads, op.queries, keys}, true, random);
  }
  op.q_strides = random_heads(op.heads, op.queries, op.width, random);
  op.k_strides = random_heads(kv_heads, keys, op.width, random);
  op.v_strides = random_heads(kv_heads, keys, op.width, random);
  op.y_strides = random_heads(op.heads, op.queries, op.width, random);
  if (target.is_cuda()) op.dtype = random_type(random, &Type::is_f32_or_half);
  if (random.one_in(10)) op.align = std::max(size_of(op.dtype), random.pick({1, 4, 8, 64}));
  return op;
}

}  // namespace

template <>
Drawer drawer_of<Attention>() {
  return {random_attention, 20, 4};
}

}  // namespace shapejit::sweep
