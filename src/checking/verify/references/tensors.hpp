// What the references of tensors of any rank share.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>

#include "src/checking/verify/reference.hpp"

namespace shapejit::verify {

inline Shape view_shape(const std::vector<int64_t>& extents, const std::vector<int64_t>& strides) {
  return strides.empty() ? Shape::dense(extents) : Shape{extents, strides};
}

inline int64_t offset_in(const Shape& shape, const Coordinates& at) {
  return std::inner_product(shape.strides.begin(), shape.strides.end(), at.begin(), int64_t{0});
}

/// The shape with an extent of 1 along all but these axes.
inline Shape row_shape(const Shape& shape, std::vector<int64_t> axes) {
  Shape row{std::vector<int64_t>(shape.extents.size(), 1), shape.strides};
  if (axes.empty()) axes = {-1};
  for (int64_t axis : axes) {
    axis += axis < 0 ? std::ssize(shape.extents) : 0;
    row.extents[axis] = shape.extents[axis];
  }
  return row;
}

/// The elements of a row that starts at this offset.
inline std::vector<double> terms_of(const Tensor& x, const Shape& row, int64_t start) {
  std::vector<double> terms(row.count());
  row.for_each(1, [&](const Coordinates& /*at*/, int64_t offset, int64_t index) {
    terms[index] = x.at(start + offset);
  });
  return terms;
}

inline Sum reduced(const std::vector<double>& terms, Reduction kind, double divisor) {
  if (kind == Reduction::max) return {*std::ranges::max_element(terms)};
  Sum sum;
  for (const double term : terms) sum.add(kind == Reduction::mean ? term / divisor : term);
  return sum;
}

/// What has been worked out for each row of outputs. Copies share it.
template <class Value>
class RowMemo {
 public:
  template <class Compute>
  const Value& get(int64_t row, const Compute& compute) const {
    std::unique_lock lock(state_->mutex);
    Entry& entry = state_->rows[row];
    lock.unlock();
    std::call_once(entry.once, [&] { entry.value = compute(); });
    return entry.value;
  }

 private:
  struct Entry {
    std::once_flag once;
    Value value;
  };
  struct State {
    std::mutex mutex;
    std::map<int64_t, Entry> rows;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace shapejit::verify
