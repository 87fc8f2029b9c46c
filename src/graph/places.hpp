// Where a value lies, and how views move that.
#pragma once

#include "src/graph/network.hpp"

namespace shapejit::graph {

/// Offsets and strides count elements.
struct Place {
  Place permuted(const Extents& permutation) const {
    return {storage, offset, reordered(shape, permutation), reordered(strides, permutation), dtype};
  }
  Place sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  /// Empty if no strides give that shape.
  std::optional<Place> reshaped(const Extents& other) const;
  Place broadcast_to(const Extents& other) const;

  /// The one stride that runs through the axes from `first` to before `end`, if there is one. It is
  /// 0 where they have one element.
  std::optional<int64_t> stride_through(std::size_t first, std::size_t end) const;
  bool has_dense_rows() const { return shape.empty() || shape.back() == 1 || strides.back() == 1; }
  bool is_dense() const;
  bool is_same_as(const Place& other) const;
  /// Its axes from the outermost in memory to the innermost. One that does not move keeps its rank.
  Extents order() const;

  int storage;
  int64_t offset;
  Extents shape, strides;
  DType dtype;
};

/// Dense, with the axes in this order in memory.
Extents strides_in_order(const Extents& shape, const Extents& order);

}  // namespace shapejit::graph
