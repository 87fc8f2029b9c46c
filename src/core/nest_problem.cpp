#include "src/core/nest_problem.hpp"

#include <algorithm>
#include <numeric>

namespace shapejit {

bool may_join(const Loop& outer, const Loop& inner) {
  return outer.role == inner.role && !inner.is_sampled() &&
         std::ranges::equal(outer.strides, inner.strides, [&](int64_t big, int64_t small) {
           return big == small * inner.extent;
         });
}

NestProblem::NestProblem(Nest::Kind kind, DType x_type, const OperandInfo& y,
                         SharedFormula its_formula, int64_t its_alignment)
    : nest{.kind = kind, .types = {x_type, y.dtype, DType::f32}},
      formula(std::move(its_formula)),
      alignment(its_alignment) {
  for (const int64_t extent : y.shape) nest.loops.push_back({extent});
  set_strides(kViewOfY, y.strides);
  if (!formula) return;
  for (const Broadcast& operand : formula->operands) {
    set_strides(static_cast<NestView>(nest.views()), operand.by_axis);
    nest.types.push_back(operand.dtype);
  }
}

void NestProblem::set_strides(NestView view, const std::vector<int64_t>& strides) {
  for (std::size_t i = 0; i < strides.size(); ++i) nest.loops[i].strides[view] = strides[i];
}

void simplify(std::span<Nest> alike, NestView leading) {
  const std::vector<Loop> largest = alike.back().loops;
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < largest.size(); ++i) {
    if (largest[i].extent > 1 || largest[i].is_sampled()) order.push_back(i);
  }
  // A loop that the view does not move along goes outside, and so does one that is sampled once.
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) {
    const int64_t stride = std::abs(largest[i].strides[leading]);
    return stride == 0 || largest[i].extent == 1 ? INT64_MAX : stride;
  });
  for (Nest& nest : alike) {
    std::vector<Loop> ordered;
    for (const std::size_t i : order) {
      // Where the run-time extent is 1, the normal form has lost its strides.
      ordered.push_back(nest.loops[i]);
      if (ordered.back().extent == 1) ordered.back().strides = largest[i].strides;
    }
    nest.loops = order.empty() ? std::vector(1, Loop()) : ordered;
  }
  for (std::size_t i = order.size(); i-- > 1;) {
    const auto joins = [&](const Nest& nest) { return may_join(nest.loops[i - 1], nest.loops[i]); };
    if (!std::ranges::all_of(alike, joins)) continue;
    for (Nest& nest : alike) {
      nest.loops[i].extent *= nest.loops[i - 1].extent;
      nest.loops.erase(nest.loops.begin() + static_cast<std::ptrdiff_t>(i - 1));
    }
  }
}

std::optional<Nest> as_reduction(const Nest& pooling) {
  Nest nest = pooling;
  nest.sampled.clear();
  for (std::size_t i = 0; i < pooling.loops.size(); ++i) {
    if (!pooling.loops[i].is_sampled()) continue;
    const auto& axis = pooling.sampled_along(pooling.loops[i]);
    const int64_t last = (axis.outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation;
    if (axis.sampling != layout::Sampling::window || axis.pad > 0 || last >= axis.inputs)
      return std::nullopt;
    const int64_t stride = pooling.loops[i].strides[kViewOfX];
    nest.loops[i].role = Loop::Role::kept;
    nest.loops[i].strides[kViewOfX] = axis.outputs > 1 ? stride * axis.stride : 0;
    nest.loops.push_back(
        {axis.kernel, {axis.kernel > 1 ? stride * axis.dilation : 0}, Loop::Role::reduced});
    if (axis.averages) nest.divisor *= axis.kernel;
  }
  return nest;
}

}  // namespace shapejit
