// Plans templates/cuda/conv/planar.cu.
#include <algorithm>

#include "src/operations/conv2d/cuda/algorithms.hpp"
#include "templates/chains.hpp"

namespace shapejit::conv2d {
namespace {

using gpu::Product;

constexpr int64_t kThreads = 128;
/// The FMAs of a loop that the instruction cache holds.
constexpr int64_t kLongestBody = 1024;

class PlanarPlan final : public gpu::TemplatePlan {
 public:
  PlanarPlan(const gpu::SharedProduct& shared, int64_t pixels, int64_t filters)
      : TemplatePlan(shared), pixels_(pixels), filters_(filters) {}

  std::string algorithm() const override { return "planar"; }
  std::string parameters() const override {
    return fmt::format("pixels={} filters={}", pixels_, filters_);
  }

  std::unique_ptr<TemplatePlan> resized(const gpu::SharedProduct& other) const override {
    return if_it_fits(*this, other);
  }

  bool fits() const {
    return resident() > 0 &&
           real(product().groups) * real(row_tiles()) * real(packed_filters()) < real(kMaxExtent);
  }

 private:
  const Window& window() const { return product().a.window; }
  int64_t channels() const { return product().a.extents.c; }
  int64_t terms() const { return product().a.taps() * channels(); }
  int64_t packed_filters() const { return round_up(product().columns(), filters_); }
  int64_t row_tiles() const { return ceil_div(product().a.rows(), kThreads * pixels_); }
  int64_t blocks() const { return product().groups * row_tiles() * (packed_filters() / filters_); }

  /// Whether a loop over so many terms is unrolled whole.
  bool unrolls(int64_t count) const {
    return count * pixels_ * (filters_ + 4) <= kLongestBody && terms() <= kLongestChain;
  }
  int64_t unrolled_channels() const {
    return unrolls(channels()) ? channels()
                               : std::min(channels(), std::max<int64_t>(16 / pixels_, 2));
  }
  int64_t unrolled_columns() const {
    const int64_t row = window().kernel.w * channels();
    return row * pixels_ * (filters_ + 4) <= kLongestBody ? window().kernel.w : 1;
  }
  int64_t unrolled_rows() const {
    return unrolls(terms()) ? product().a.depth.taps * window().kernel.h : 1;
  }

  int64_t resident() const {
    const int64_t sums = pixels_ * filters_ * (terms() > kLongestChain ? 2 : 1);
    return product().gpu.resident_blocks(
        kThreads,
        48 + sums + 6 * pixels_ + filters_ + product().arithmetic.formula_cost.registers(pixels_),
        0);
  }

  std::string_view template_name() const override { return "conv/planar"; }

  int64_t group_bytes() const { return terms() * packed_filters() * product().b.element_bytes; }
  gpu::Packer weight_packer() const override {
    const Product& whole = product();
    return {whole,
            whole.b,
            layout::FiltersLastOrder{packed_filters(), whole.b.element_bytes, group_bytes()},
            {whole.groups, packed_filters(), channels(), terms()},
            fmt::format("{} planar {}", whole.packed_b, packed_filters()),
            whole.groups * group_bytes()};
  }

  cuda::Prelude prelude() const override {
    const Product& whole = product();
    // A block's pixels run further past the last one than a tile's do.
    const auto furthest = static_cast<int64_t>(std::min(4 * whole.reach(), 0x1p62));
    cuda::Prelude text =
        whole.prelude(whole.tap_depth(), std::max(whole.groups * group_bytes(), furthest));
    whole.a.specialize(text, "A", 1);
    whole.y.specialize(text, "Y", 1);
    return text.fixed_int("kPixels", pixels_)
        .fixed_int("kFilters", filters_)
        .fixed_index("kPackedFilters", packed_filters())
        .variable_index("kRowTiles", row_tiles())
        .fixed_int("kUnrolledRows", unrolled_rows())
        .fixed_int("kUnrolledColumns", unrolled_columns())
        .fixed_int("kUnrolledChannels", unrolled_channels())
        .fixed_int("kThreads", kThreads)
        .fixed_int("kBlocksPerSm", resident());
  }

  cuda::LaunchShape launch_shape(int64_t /*multiprocessors*/) const override {
    return {blocks(), kThreads, 0};
  }

  gpu::Demand demand() const override {
    const auto& cost = gpu::costs().planar;
    const Product& whole = product();
    const double pixels = real(pixels_);
    const double sums = pixels * real(filters_);
    const double checks = whole.a.overhangs() ? real(whole.a.taps()) * pixels : 0;
    const double stride = real(std::min<int64_t>(window().stride.w, 4));
    const double warp =
        real(terms()) *
            gpu::overlapped(2, {cost.fma * sums / 4,
                                cost.input * pixels * stride + cost.weight * real(filters_)}) +
        cost.check * checks +
        sums * (cost.output + real(whole.arithmetic.formula_cost.operations) / 4);
    const double rounds =
        real(terms()) / real(unrolled_channels() * unrolled_columns() * unrolled_rows());
    return {.tiles = blocks(),
            .resident = resident(),
            .start = cost.start,
            .busy = cost.block + kThreads / 32.0 * warp,
            .latency = cost.load_latency * (rounds + 2) +
                       cost.instruction_latency * (real(terms()) * (sums + 2 * pixels) + 4 * sums) +
                       cost.pixel_latency * (pixels + checks),
            .l2_bytes = kThreads * pixels * stride * real(channels() * whole.a.element_bytes),
            .memory_factor = cost.memory,
            .overlap = cost.overlap};
  }

  int64_t pixels_, filters_;
};

}  // namespace

void add_planar_plans(const gpu::SharedProduct& product, Plans& plans) {
  const gpu::View& x = product->a;
  const int64_t columns = product->columns();
  const bool is_planar = x.block == 1 && product->y.block == 1 && std::abs(x.strides.w) <= 1 &&
                         std::abs(product->y.strides.w) <= 1;
  if (!is_planar || product->arithmetic.is_quantized() || product->packed_b.empty() ||
      (x.extents.c > 32 && columns > 24) || x.taps() * x.extents.c > 1 << 20)
    return;
  int64_t previous = 0;
  for (const int64_t most : {4, 8, 16}) {
    // Whole vectors of weights, unless one thread has them all.
    const int64_t filters = columns <= most ? columns : round_up(even_part(columns, most), 4);
    if (std::exchange(previous, filters) == filters) continue;
    for (int64_t pixels = 1; pixels <= 8 && pixels * filters <= 64; pixels *= 2) {
      auto plan = std::make_unique<PlanarPlan>(product, pixels, filters);
      if (plan->fits()) plans.push_back(std::move(plan));
    }
  }
}

}  // namespace shapejit::conv2d
