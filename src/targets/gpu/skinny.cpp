// Plans templates/cuda/product/skinny_product.cu.
#include <algorithm>
#include <bit>

#include "src/targets/gpu/product_plans.hpp"

namespace shapejit::gpu {
namespace {

constexpr int64_t kMostRows = 16;

class SkinnyPlan final : public TemplatePlan {
 public:
  SkinnyPlan(const SharedProduct& shared, bool transposed, int64_t octets, int64_t warps)
      : TemplatePlan(shared),
        transposed_(transposed),
        most_rows_(shared->varies() ? std::bit_ceil(static_cast<unsigned>(shared->a.rows()))
                                    : shared->a.rows()),
        octets_(octets),
        warps_(warps),
        steps_(shared->steps(shared->tap_depth())),
        // Up to eight 16-byte loads of B in flight for each lane.
        batch_(even_part(ceil_div(steps_, warps), 4 / octets)) {}

  std::string algorithm() const override { return "skinny"; }
  std::string parameters() const override {
    return fmt::format("columns={} warps={}{}", 8 * octets_, warps_,
                       product().varies() ? fmt::format(" rows={}", most_rows_) : "");
  }

  std::unique_ptr<TemplatePlan> resized(const SharedProduct& other) const override {
    return if_it_fits(*this, other);
  }

  bool fits() const {
    return product().a.rows() <= most_rows_ && resident() > 0 &&
           std::max(blocks(), steps_) < kMaxExtent / 2;
  }

 private:
  PackedLines packed() const { return {product(), product().tap_depth()}; }
  /// Packing spreads a column's neighbours over 32 lines.
  int64_t column_tiles() const {
    return ceil_div(round_up(product().columns(), product().packed_b.empty() ? 1 : 32),
                    8 * octets_);
  }
  int64_t blocks() const { return product().parts() * column_tiles(); }
  int64_t shared_bytes() const { return warps_ * most_rows_ * 8 * octets_ * 4; }
  int64_t resident() const {
    const int64_t sums = product().arithmetic.is_strict_f32() ? most_rows_ * (octets_ + 4)
                                                              : 8 * octets_ + 16 * batch_;
    return product().gpu.resident_blocks(
        32 * warps_,
        48 + 8 * batch_ * octets_ + sums + product().arithmetic.formula_cost.channel_operands,
        shared_bytes());
  }

  std::string_view template_name() const override { return "product/skinny_product"; }
  Packer weight_packer() const override { return packed().packer(); }

  cuda::Prelude prelude() const override {
    cuda::Prelude text = product().prelude(product().tap_depth(), packed().bytes());
    product().a.specialize(text, "A", product().a.widest_access());
    product().b.specialize(text, "B", product().b.widest_access());
    product().y.specialize(text, "Y", 1);
    packed().specialize(text);
    return text.fixed_bool("kTransposedB", transposed_)
        .fixed_int("kMostRows", most_rows_)
        .fixed_int("kOctets", octets_)
        .fixed_int("kWarps", warps_)
        .fixed_int("kBatch", batch_)
        .fixed_int("kColumnTiles", column_tiles())
        .fixed_int("kBlocksPerSm", resident());
  }

  cuda::LaunchShape launch_shape(int64_t /*multiprocessors*/) const override {
    return {blocks(), 32 * warps_, shared_bytes()};
  }

  Demand demand() const override {
    const auto& cost = costs().skinny;
    const double columns = real(8 * octets_);
    const double lines = columns + real(most_rows_);
    const double fmas =
        real(most_rows_) * (cost.fma_row + cost.fma * columns * 32 / product().gpu.fmas_per_cycle);
    const double step = cost.line * lines + (product().arithmetic.is_strict_f32() ? fmas : 0);
    return {.tiles = blocks(),
            .resident = resident(),
            .start = cost.start,
            .busy = real(steps_) * step + cost.warp * real(warps_),
            .latency =
                cost.block_latency + cost.batch_latency * real(ceil_div(steps_, batch_ * warps_)),
            .l2_bytes = real(steps_ * kLineBytes) * lines,
            .memory_factor = cost.memory,
            .overlap = cost.overlap};
  }

  bool transposed_;
  int64_t most_rows_, octets_, warps_;
  int64_t steps_, batch_;
};

}  // namespace

void add_skinny_plans(const SharedProduct& product, Plans& plans) {
  const int64_t widest = product->a.widest_access();
  if (product->a.rows() > kMostRows || product->a.access_along_channels() != widest) return;
  if (product->a.windows || product->b.windows) return;
  const bool packed = !product->packed_b.empty();
  const bool transposed =
      product->arithmetic.is_strict_f32() && (packed || product->b.access_along_rows() == widest);
  if (!packed && !transposed && product->b.access_along_channels() != widest) return;
  for (int64_t octets = transposed ? 4 : 1; octets <= 4; octets *= 2) {
    for (const int64_t warps : {2, 4, 8, 16}) {
      if (warps > 2 && warps >= 2 * product->steps(product->tap_depth())) break;
      auto plan = std::make_unique<SkinnyPlan>(product, transposed, octets, warps);
      if (plan->fits()) plans.push_back(std::move(plan));
    }
  }
}

}  // namespace shapejit::gpu
