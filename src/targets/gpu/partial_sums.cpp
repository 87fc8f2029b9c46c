#include "src/targets/gpu/partial_sums.hpp"

#include <algorithm>

namespace shapejit::gpu {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kWidestItem = 4;

class AddSumsPlan final : public TemplatePlan {
 public:
  AddSumsPlan(const SharedProduct& shared, int64_t slices, bool is_wide)
      : TemplatePlan(shared), slices_(slices), width_(is_wide ? kWidestItem : 1) {
    // A thread has all its terms in flight at once, and fewer if the card would be idle.
    const auto has_too_many = [&] {
      return own_terms() * width_ > (width_ > 1 ? 64 : 32) ||
             (own_terms() > 4 && team_ < 32 && blocks() < 2 * product().gpu.multiprocessors);
    };
    while (has_too_many()) team_ *= 2;
  }

  std::string algorithm() const override { return "add_sums"; }
  std::string parameters() const override { return {}; }

 private:
  int64_t terms() const { return slices_ * product().a.window.taps(); }
  int64_t own_terms() const { return ceil_div(terms(), team_); }
  int64_t items() const {
    return product().parts() * product().y.rows() * ceil_div(product().y.extents.c, width_);
  }
  int64_t blocks() const { return ceil_div(items(), kThreads / team_); }
  int64_t shared_bytes() const { return team_ > 1 ? kThreads * width_ * 4 : 0; }
  int64_t resident() const {
    const int64_t registers =
        40 + (own_terms() + 4) * width_ + product().arithmetic.formula_cost.registers(width_);
    return product().gpu.resident_blocks(kThreads, std::min<int64_t>(registers, 255),
                                         shared_bytes());
  }

  std::string_view template_name() const override { return "workspace/add_sums"; }

  cuda::Prelude prelude() const override {
    cuda::Prelude text = product().prelude(1, 0);
    product().a.specialize(text, "A", width_);
    product().y.specialize(text, "Y", product().out_access());
    return text.fixed_int("kSlices", slices_)
        .fixed_index("kWork", items())
        .fixed_int("kThreads", kThreads)
        .fixed_int("kTeam", team_)
        .fixed_int("kWidth", width_)
        .fixed_int("kBlocksPerSm", resident());
  }

  cuda::LaunchShape launch_shape(int64_t /*multiprocessors*/) const override {
    return {blocks(), kThreads, shared_bytes()};
  }

  double memory_bytes() const override {
    return workspace_traffic(real(4 * slices_ * product().slice_stride)) +
           real(items() * width_ * product().y.element_bytes);
  }

  Demand demand() const override {
    const auto& cost = costs().add_sums;
    const double outputs = real(kThreads * width_) / real(team_);
    return {.tiles = blocks(),
            .resident = resident(),
            .start = cost.start,
            .busy = kThreads * real(own_terms()) * cost.term + outputs * cost.output,
            .latency = cost.latency + cost.term_latency * real(own_terms() + team_),
            .l2_bytes = 0,
            .memory_factor = cost.memory};
  }

  int64_t slices_, width_;
  int64_t team_ = 1;
};

/// The window along the axes that are chosen, and single pixels along the others.
Window restricted(const Window& window, bool down, bool across) {
  const auto pick = [&](Size2d both) { return Size2d(down ? both.h : 1, across ? both.w : 1); };
  Window part{pick(window.kernel), pick(window.stride), pick(window.dilation), window.pad};
  if (!down) part.pad.top = part.pad.bottom = 0;
  if (!across) part.pad.left = part.pad.right = 0;
  return part;
}

}  // namespace

std::optional<PartialSums> PartialSums::of(const Product& whole, Size2d spread) {
  // Each partial sum would take off the zero point's share again.
  if (whole.arithmetic.is_quantized() || whole.y.block != 1) return std::nullopt;
  const int64_t taps = spread.h * spread.w;
  Product product = whole;
  product.arithmetic = whole.arithmetic.without_epilogue();
  product.a.window = restricted(whole.a.window, spread.h == 1, spread.w == 1);
  product.b.window.kernel = product.a.window.kernel;
  if (taps > 1) product.packed_b += fmt::format(" spread={}x{}", spread.h, spread.w);

  // Sums lie as y does. Those of spread taps are always read along the pixels.
  const bool is_by_row = taps == 1 && whole.y.strides.c == 1;
  const int64_t rows = product.a.rows();
  const int64_t columns = round_up(whole.y.extents.c * taps, is_by_row ? kWidestItem : 1);
  const int64_t row_stride = is_by_row ? whole.groups * columns : 1;
  const int64_t column_stride = is_by_row ? 1 : round_up(rows, 8);
  if (real(whole.parts()) * real(rows + 8) * real(columns) > real(kMaxExtent)) return std::nullopt;
  const int64_t sample_stride = whole.groups * columns * (is_by_row ? rows : column_stride);
  product.slice_stride = whole.samples * sample_stride;
  product.y = View({rows, columns, 1, 1}, {row_stride, column_stride}, DType::f32, 16);
  product.y.is_in_workspace = true;
  if (whole.samples > 1) product.y.sample_stride = sample_stride;

  const Size2d grid = product.a.grid();
  View sums({rows / (grid.h * grid.w), whole.y.extents.c, grid.h, grid.w},
            {grid.h * grid.w * row_stride, column_stride, grid.w * row_stride, row_stride},
            DType::f32, 16);
  sums.window = restricted(whole.a.window, spread.h > 1, spread.w > 1);
  sums.sample_stride = product.y.sample_stride;
  if (whole.groups > 1) sums.group_stride = columns * column_stride;
  return PartialSums(product, {.gpu = whole.gpu,
                               .device = whole.device,
                               .arithmetic = whole.arithmetic,
                               .a = sums,
                               .b = sums,
                               .y = whole.y,
                               .samples = whole.samples,
                               .groups = whole.groups,
                               .slice_stride = product.slice_stride});
}

const std::shared_ptr<const TemplatePlan>& PartialSums::adding_plan(int64_t slices) const {
  auto& plan = adding_plans_[slices];
  if (!plan)
    plan = std::make_shared<AddSumsPlan>(
        adding_, slices, adding_->a.strides.c == 1 && adding_->y.extents.c >= kWidestItem);
  return plan;
}

std::unique_ptr<Plan> finishing_plan(const Product& product, bool has_sums) {
  Product own = product;
  own.slice_stride = own.a.rows() * own.a.extents.c;
  return std::make_unique<AddSumsPlan>(std::make_shared<const Product>(own), has_sums ? 1 : 0,
                                       own.a.strides.c == 1 && own.a.extents.c % kWidestItem == 0);
}

}  // namespace shapejit::gpu
