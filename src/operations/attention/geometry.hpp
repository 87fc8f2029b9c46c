// An attention with all that its fields leave out filled in.
#pragma once

#include <cmath>
#include <utility>

#include "src/core/tensors.hpp"

namespace shapejit::attention {

/// Among a call's inputs.
enum Input : std::uint8_t { kQueries, kKeys, kValues, kMask };

struct View {
  /// From its field of strides.
  View(const std::vector<int64_t>& extents, const std::vector<int64_t>& strides)
      : axes(dense_axes(extents)) {
    if (strides.size() == 2) {
      axes = with_strides(
          axes, {std::max(extents[1] * std::abs(strides[0]), extents[2] * std::abs(strides[1])),
                 strides[0], strides[1], 1});
    } else if (!strides.empty()) {
      axes = with_strides(
          axes, {strides[0], strides[1], strides[2], strides.size() > 3 ? strides[3] : 1});
    }
  }

  int64_t head() const { return axes[1].stride; }
  int64_t token() const { return axes[2].stride; }
  /// Along the width, or a mask's keys.
  int64_t column() const { return axes[3].stride; }
  int64_t offset(int64_t sample, int64_t its_head, int64_t its_token) const {
    return sample * axes[0].stride + its_head * head() + its_token * token();
  }

  std::vector<Axis> axes;
};

struct Geometry {
  explicit Geometry(const Attention& given)
      : op(given),
        kv_heads(op.kv_heads.value_or(op.heads)),
        keys(op.keys.value_or(op.queries)),
        scale(op.scale.value_or(1 / std::sqrt(real(op.width)))),
        q({op.batch, op.heads, op.queries, op.width}, op.q_strides),
        k({op.batch, kv_heads, keys, op.width}, op.k_strides),
        v({op.batch, kv_heads, keys, op.width}, op.v_strides),
        y({op.batch, op.heads, op.queries, op.width}, op.y_strides),
        mask({op.batch, op.heads, op.queries, keys}, op.mask_strides) {
    if (op.mask_axes.empty()) return;
    const std::vector<bool> has = listed_axes("mask_axes", op.mask_axes, mask.axes.size());
    int64_t span = 1;
    for (std::size_t i = has.size(); i-- > 0;)
      mask.axes[i].stride = has[i] ? std::exchange(span, span * mask.axes[i].extent) : 0;
  }

  /// The heads that share a head of keys.
  int64_t group() const { return op.heads / kv_heads; }
  bool has_mask() const { return op.mask != Mask::none; }
  DType mask_type() const { return op.mask == Mask::boolean ? DType::u8 : op.dtype; }

  Attention op;
  int64_t kv_heads, keys;
  double scale;
  View q, k, v, y, mask;
};

}  // namespace shapejit::attention
