// A nest of loops over strided views: the common form of every operation that multiplies no
// matrices. At each turn of its kept loops it makes a value from x, takes that through an
// expression, and stores it in y.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "jit/arithmetic.hpp"
#include "shapejit/operations.hpp"
#include "templates/taps.hpp"

namespace shapejit {

/// The views of a nest. The side view has what helps to make the value, such as a gather's indices.
enum NestView : std::uint8_t { kViewOfX, kViewOfY, kSideView, kFirstOperandView };
constexpr int kMostViews = kFirstOperandView + layout::kMostFormulaOperands;

struct Loop {
  /// The last two are an image's axes, along which x is sampled.
  enum class Role : std::uint8_t { kept, reduced, height, width };

  bool is_reduced() const { return role == Role::reduced; }
  bool is_sampled() const { return role == Role::height || role == Role::width; }

  int64_t extent = 1;
  std::array<int64_t, kMostViews> strides{};  ///< In elements.
  Role role = Role::kept;
};

inline int64_t turns_of(std::span<const Loop> loops) {
  int64_t turns = 1;
  for (const Loop& loop : loops) turns *= loop.extent;
  return turns;
}

struct Nest {
  using Kind = layout::NestKind;

  bool normalizes() const { return layout::normalizes(kind); }
  bool samples() const { return !sampled.empty(); }
  bool gathers() const { return table_rows > 0; }
  int views() const { return static_cast<int>(types.size()); }

  /// Those that are reduced, or all the others.
  std::vector<Loop> loops_that(bool are_reduced) const {
    std::vector<Loop> some = loops;
    std::erase_if(some, [&](const Loop& loop) { return loop.is_reduced() != are_reduced; });
    return some;
  }
  int64_t terms() const { return turns_of(loops_that(true)); }

  /// What is read or written of a view, or of all.
  double bytes_of(int view) const {
    double bytes = size_of(types[view]);
    for (const Loop& loop : loops) {
      if (view == kViewOfX && loop.is_sampled()) {
        bytes *= real(sampled_along(loop).inputs);
      } else if (loop.strides[view] != 0 || (view == kViewOfX && gathers())) {
        bytes *= real(loop.extent);
      }
    }
    return bytes;
  }
  double bytes() const {
    double all = 0;
    for (int view = 0; view < views(); ++view) all += bytes_of(view);
    return all;
  }

  const layout::SampledAxis<int64_t>& sampled_along(const Loop& loop) const {
    return sampled[loop.role == Loop::Role::width ? 1 : 0];
  }

  Kind kind;
  std::vector<Loop> loops{};   ///< The outermost first.
  std::vector<DType> types{};  ///< Of each view.
  int64_t divisor = 1;         ///< Of a sum.
  double eps = 0;
  /// If it gathers: the side view's index moves x by so many rows, which are this far apart.
  int64_t table_rows = 0, table_stride = 0;
  /// For the height and the width, if it pools or resizes.
  std::vector<layout::SampledAxis<int64_t>> sampled{};
};

}  // namespace shapejit
