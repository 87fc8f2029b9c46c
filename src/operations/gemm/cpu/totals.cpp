#include "src/operations/gemm/cpu/totals.hpp"

#include <algorithm>
#include <utility>

namespace shapejit::gemm {

Totals::Totals(const GemmBlocking& blocking)
    : columns_(blocking.columns),
      depth_blocks_(blocking.depth.count()),
      row_stride_(blocking.geometry.c.row_stride),
      is_f64_(blocking.vectors.lane_bytes == 8) {
  // Enough panels that packing A again for the next ones costs little.
  constexpr int64_t kMostScratchBytes = 4 << 20;
  const int64_t panel_bytes =
      blocking.rows.size(0) * columns_.size(0) * blocking.vectors.lane_bytes;
  const auto keep_within = [&](int64_t bytes) {
    most_panels_ = std::clamp<int64_t>(bytes / panel_bytes, 1, most_panels_);
  };
  if (depth_blocks_ > kLongestChain + 1) {
    const bool on_stack = blocking.a != Source::scratch && blocking.b != Source::scratch &&
                          panel_bytes <= kStackBytes;
    keep_within(on_stack ? kStackBytes : kMostScratchBytes);
    scratch_bytes_ = on_stack ? 0 : most_panels_ * panel_bytes;
  }
  if (!blocking.geometry.formula) return;
  if (depth_blocks_ > 1) keep_within(kMostScratchBytes);
  const int64_t lanes = blocking.vectors.lanes();
  row_stride_ = cpu::odd_multiple((depth_blocks_ > 1 ? most_panels_ : 1) * columns_.size(0), lanes);
}

Totals::Block::Block(const Totals& totals, std::byte* sums, int64_t rows, int64_t first_panel,
                     int64_t end_panel, std::byte* scratch)
    : totals_(totals),
      sums_(sums),
      rows_(rows),
      columns_(std::min(totals.columns_.begin(end_panel), totals.columns_.total) -
               totals.columns_.begin(first_panel)),
      memory_(totals.scratch_bytes_ > 0 ? scratch : stack_.data()) {}

void Totals::Block::move_sums(int64_t depth_block) {
  const auto for_each_of = [&]<class Float>(Float* total, const auto& visit) {
    for (int64_t row = 0; row < rows_; ++row) {
      Float* sums = reinterpret_cast<Float*>(sums_) + row * totals_.row_stride_;
      for (int64_t column = 0; column < columns_; ++column) visit(sums[column], *total++);
    }
  };
  const auto for_each = [&](const auto& visit) {
    totals_.is_f64_ ? for_each_of(reinterpret_cast<double*>(memory_), visit)
                    : for_each_of(reinterpret_cast<float*>(memory_), visit);
  };
  if (depth_block == totals_.depth_blocks_ - 1) {
    if (depth_block > kLongestChain) for_each([](auto& sum, auto& total) { sum += total; });
  } else if (depth_block == kLongestChain) {
    for_each([](auto& sum, auto& total) { total = std::exchange(sum, 0); });
  } else if (depth_block % kLongestChain == 0) {
    for_each([](auto& sum, auto& total) { carry(sum, total); });
  }
}

}  // namespace shapejit::gemm
