#include "src/targets/gpu/route.hpp"

#include <algorithm>

#include "src/targets/gpu/aligned_copy.hpp"

namespace shapejit::gpu {
namespace {

constexpr int64_t kMostWorkspaceBytes = int64_t{512} << 20;

std::optional<AlignedCopy> copy_of(const Product& product, char operand) {
  if (operand == 'a') return aligned_copy_of(product, product.a);
  const bool may_copy_b = product.packed_b.empty() && !product.b.is_of_images;
  return may_copy_b ? aligned_copy_of(product, product.b) : std::nullopt;
}

}  // namespace

Route::Route(SharedProduct whole, Size2d spread)
    : whole_(std::move(whole)),
      spread_(spread),
      sums_(whole_->varies() ? std::nullopt : PartialSums::of(*whole_, spread)) {
  if (leaves_sums(1)) words_ = fmt::format(" spread={}x{}", spread.h, spread.w);
}

std::optional<Route> Route::spreading(const SharedProduct& whole, Size2d spread) {
  const Route route(whole, spread);
  return route.fits(1) ? std::optional(route) : std::nullopt;
}

std::optional<Route> Route::copying(std::string_view operands) const {
  if (operands.empty()) return *this;
  Product aligned = *whole_;
  std::vector<Launch> copies;
  int64_t bytes = 0;
  for (const char operand : operands) {
    const std::optional<AlignedCopy> copy = copy_of(*whole_, operand);
    if (!copy) return std::nullopt;
    const bool is_b = operand == 'b';
    (is_b ? aligned.b : aligned.a) = copy->view;
    copies.push_back({.plan = copy->plan,
                      .suffix = is_b ? "_align_b" : "_align_a",
                      .y = bytes,
                      .reads_b = is_b});
    bytes += round_up(copy->bytes, kLineBytes);
  }
  Route route(std::make_shared<const Product>(aligned), spread_);
  route.copies_ = copies;
  route.copied_bytes_ = bytes;
  route.copied_ = operands;
  route.words_ += fmt::format(" copied={}", operands);
  return route.fits(1) ? std::optional(route) : std::nullopt;
}

std::vector<Route> Route::with_aligned_copies() const {
  const std::optional<AlignedCopy> a = copy_of(*whole_, 'a');
  const std::optional<AlignedCopy> b = copy_of(*whole_, 'b');
  const auto suits = [](const std::optional<AlignedCopy>& copy, bool is_copied) {
    return is_copied ? copy && copy->may_pay : !(copy && copy->is_needed);
  };
  std::vector<Route> routes;
  for (const std::string_view operands : {"a", "b", "ab"}) {
    if (!suits(a, operands.starts_with('a')) || !suits(b, operands.ends_with('b'))) continue;
    if (const auto route = copying(operands)) routes.push_back(*route);
  }
  return routes;
}

bool Route::fits(int64_t slices) const {
  if (!leaves_sums(slices)) return copied_bytes_ <= kMostWorkspaceBytes;
  return sums_ && sums_->terms(slices) <= PartialSums::kMostTerms &&
         copied_bytes_ + sums_->bytes(slices) <= kMostWorkspaceBytes;
}

std::vector<int64_t> Route::slice_counts(int64_t tiles, int64_t steps, int64_t least_steps) const {
  std::vector<int64_t> counts;
  // From half a block for each SM to four.
  for (const int64_t halves : {1, 2, 4, 6, 8}) {
    const int64_t wanted =
        std::min(halves * whole_->gpu.multiprocessors / 2 / tiles, steps / least_steps);
    if (wanted < 2) continue;
    // The last slice may be short, but not empty.
    const int64_t count = ceil_div(steps, ceil_div(steps, wanted));
    if (fits(count) && (counts.empty() || counts.back() != count)) counts.push_back(count);
  }
  return counts;
}

void Route::add(std::unique_ptr<TemplatePlan> plan, int64_t slices, Plans& plans) const {
  if (is_direct() && slices == 1) {
    plans.push_back(std::move(plan));
    return;
  }
  std::vector<Launch> launches = copies_;
  Launch& own = launches.emplace_back(Launch{std::move(plan)});
  for (const Launch& copy : copies_) (copy.reads_b ? own.b : own.a) = copy.y;
  int64_t bytes = copied_bytes_;
  if (leaves_sums(slices)) {
    own.y = copied_bytes_;
    const PartialSums& sums = sums_.value();
    launches.push_back({.plan = sums.adding_plan(slices), .suffix = "_add_sums", .a = bytes});
    bytes += sums.bytes(slices);
  }
  plans.push_back(plan_of_launches(
      std::move(launches), slices > 1 ? fmt::format(" slices={}{}", slices, words_) : words_, bytes,
      whole_->device));
}

}  // namespace shapejit::gpu
