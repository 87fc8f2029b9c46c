#include "src/operations/einsum/folding.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace shapejit::einsum {
namespace {

using Kind = Index::Kind;

/// Neighbours become one index where every operand runs through them evenly.
Indices joined(const Indices& indices) {
  Indices runs;
  for (const Index& inner : indices) {
    const auto follows_on = [&](int64_t outer, int64_t own) { return outer == own * inner.extent; };
    if (!runs.empty() && runs.back().kind == inner.kind &&
        runs.back().extent * inner.extent <= kMaxExtent &&
        std::ranges::equal(runs.back().strides, inner.strides, follows_on)) {
      runs.back() = {inner.kind, runs.back().extent * inner.extent, inner.strides};
    } else {
      runs.push_back(inner);
    }
  }
  return runs;
}

/// The leading dimension of an operand, if it is stored with `fast` contiguous.
std::optional<int64_t> leading_of(std::size_t operand, const Index& slow, const Index& fast) {
  const int64_t leading = slow.extent > 1 && fast.extent > 0 ? slow.strides[operand] : fast.extent;
  const bool is_stored = (fast.extent <= 1 || slow.extent == 0 || fast.strides[operand] == 1) &&
                         leading >= fast.extent && leading <= kMaxExtent;
  return is_stored ? std::optional(leading) : std::nullopt;
}

std::optional<Gemm> product_of(const Index& rows, const Index& columns, const Index& terms) {
  Gemm gemm{.m = rows.extent, .n = columns.extent, .k = terms.extent};
  gemm.ta = !leading_of(kA, rows, terms);
  gemm.tb = !leading_of(kB, terms, columns);
  gemm.lda = gemm.ta ? leading_of(kA, terms, rows) : leading_of(kA, rows, terms);
  gemm.ldb = gemm.tb ? leading_of(kB, columns, terms) : leading_of(kB, terms, columns);
  gemm.ldc = leading_of(kC, rows, columns);
  return gemm.lda && gemm.ldb && gemm.ldc ? std::optional(gemm) : std::nullopt;
}

}  // namespace

std::optional<Folded> folded(const Indices& indices) {
  Indices runs = joined(indices);
  if (std::ranges::count(runs, Kind::term, &Index::kind) > 1) return std::nullopt;
  // A product may have none of a kind.
  for (const Kind kind : {Kind::row, Kind::column, Kind::term}) runs.push_back({kind});
  const Index& terms = *std::ranges::find(runs, Kind::term, &Index::kind);
  std::optional<Folded> best;
  for (const Index& rows : runs) {
    for (const Index& columns : runs) {
      const auto gemm = rows.kind == Kind::row && columns.kind == Kind::column
                            ? product_of(rows, columns, terms)
                            : std::nullopt;
      if (!gemm || (best && best->gemm.m * best->gemm.n >= gemm->m * gemm->n)) continue;
      best = {*gemm, {}};
      for (const Index& other : runs) {
        if (other.extent > 1 && &other != &rows && &other != &columns && &other != &terms)
          best->loops.push_back({Kind::batch, other.extent, other.strides});
      }
    }
  }
  if (!best || best->loops.empty()) return best;
  std::ranges::sort(best->loops, std::greater(),
                    [](const Index& loop) { return std::abs(loop.strides[kC]); });
  best->loops = joined(best->loops);
  const auto batch = std::ranges::max_element(best->loops, {}, &Index::extent);
  best->gemm.batch = batch->extent;
  std::tie(best->gemm.stride_a, best->gemm.stride_b, best->gemm.stride_c) =
      std::tuple_cat(batch->strides);
  best->loops.erase(batch);
  return best;
}

std::optional<PartialSums> partial_sums_of(const Indices& indices) {
  PartialSums sums{joined(indices), 1, 1};
  int64_t span = 1;
  for (const Index& index : sums.indices) {
    if (index.kind == Kind::term) continue;
    if (index.strides[kC] <= 0) return std::nullopt;
    sums.elements *= index.extent;
    span += (index.extent - 1) * index.strides[kC];
  }
  if (span != sums.elements) return std::nullopt;
  for (bool is_last = true; Index & index : sums.indices | std::views::reverse) {
    if (index.kind != Kind::term || std::exchange(is_last, false)) continue;
    if (sums.count > kMaxExtent / index.extent / span) return std::nullopt;
    index.kind = Kind::batch;
    index.strides[kC] = sums.count * span;
    sums.count *= index.extent;
  }
  return sums.count > 1 ? std::optional(sums) : std::nullopt;
}

}  // namespace shapejit::einsum
