// Plans templates/cuda/conv/channelwise.cu.
#include <algorithm>
#include <numeric>

#include "src/operations/conv2d/cuda/algorithms.hpp"

namespace shapejit::conv2d {
namespace {

using gpu::Product;
using gpu::View;

constexpr int64_t kThreads = 128;

constexpr double kRereadShare = 0.3;

bool is_depthwise(const Product& product) {
  return product.b.extents.c == 1 && product.y.extents.c == 1;
}

int64_t stored_channels(const Product& product) {
  return product.out_channels() + product.out_padding();
}

/// The widest access to an operand that has the output's channels, whatever their groups.
int64_t access_across_groups(const Product& product, View view) {
  view.extents.c = stored_channels(product);
  view.group_stride = view.group_channels = 0;
  return view.access_along_channels();
}

class ChannelwisePlan final : public gpu::TemplatePlan {
 public:
  ChannelwisePlan(const gpu::SharedProduct& shared, int64_t lanes, Size2d tile)
      : TemplatePlan(shared),
        lanes_(lanes),
        tile_(tile),
        patch_((tile.h - 1) * window().stride.h + window().kernel.h,
               (tile.w - 1) * window().stride.w + window().kernel.w),
        blocks_per_sm_(ceil_div(blocks(), shared->gpu.multiprocessors)) {}

  std::string algorithm() const override { return "channelwise"; }
  std::string parameters() const override {
    return fmt::format("lanes={} tile={}x{}", lanes_, tile_.h, tile_.w);
  }

  std::unique_ptr<TemplatePlan> resized(const gpu::SharedProduct& other) const override {
    return if_it_fits(*this, other);
  }

  bool fits() const { return blocks() <= kMaxExtent; }

  bool pays() const {
    // A longer tile pays only where windows overlap, or are single pixels side by side.
    const auto may_tile = [](int64_t tile, int64_t extent, int64_t kernel, int64_t stride,
                             int64_t dilation) {
      return tile == 1 || (tile <= extent && dilation == 1 && (stride < kernel || stride == 1));
    };
    constexpr int64_t kLongestUnrolledRow = 48;
    const Window& taps = window();
    const Nchw& y = product().y.extents;
    return may_tile(tile_.h, y.h, taps.kernel.h, taps.stride.h, taps.dilation.h) &&
           may_tile(tile_.w, y.w, taps.kernel.w, taps.stride.w, taps.dilation.w) &&
           (is_unrolled() || (tile_.h == 1 && (tile_.w == 1 || patch_.w <= kLongestUnrolledRow)));
  }

 private:
  const Window& window() const { return product().a.window; }
  int64_t inputs() const { return is_depthwise(product()) ? lanes_ : 1; }
  int64_t sums() const { return tile_.h * tile_.w * lanes_; }
  int64_t vectors() const { return stored_channels(product()) / lanes_; }
  Size2d tiles() const {
    return {ceil_div(product().y.extents.h, tile_.h), ceil_div(product().y.extents.w, tile_.w)};
  }
  int64_t work() const {
    return product().samples * product().y.extents.n * product().y.depth.extent * vectors() *
           tiles().h * tiles().w;
  }
  int64_t blocks() const { return ceil_div(work(), kThreads); }

  /// With the whole patch and all the weights in registers.
  double unrolled_registers() const {
    const int64_t words = ceil_div(inputs() * product().a.element_bytes, 4);
    return real(patch_.h) * real(patch_.w * words) +
           real(window().taps() * lanes_ + sums() + 2 * lanes_);
  }
  bool is_unrolled() const { return unrolled_registers() <= 220; }

  int64_t resident() const {
    const double registers = (is_unrolled() ? 28 + unrolled_registers() : real(80 + 2 * sums())) +
                             real(product().arithmetic.formula_cost.registers(lanes_));
    return product().gpu.resident_blocks(
        kThreads, std::min<int64_t>(static_cast<int64_t>(registers), 255), 0);
  }

  std::string_view template_name() const override { return "conv/channelwise"; }

  /// With its filters counted through all the groups.
  View all_filters() const {
    View filters = product().b;
    filters.extents.n = product().out_channels();
    if (product().packed_b.empty()) {
      filters.strides.n = positions();
    } else if (product().groups > 1) {
      filters.runs = {product().y.extents.c, filters.group_stride};
    }
    return filters;
  }
  int64_t positions() const { return product().a.taps() * product().b.extents.c; }
  int64_t packed_bytes() const {
    return positions() * stored_channels(product()) * product().b.element_bytes;
  }

  gpu::Packer weight_packer() const override {
    const Product& whole = product();
    const int64_t filters = stored_channels(whole);
    return {whole,
            all_filters(),
            layout::FiltersLastOrder{filters, whole.b.element_bytes},
            {1, filters, whole.b.extents.c, positions()},
            fmt::format("{} channelwise {}", whole.packed_b, filters),
            packed_bytes(),
            1};
  }

  cuda::Prelude prelude() const override {
    const Product& whole = product();
    cuda::Prelude text =
        whole.prelude(whole.tap_depth(), std::max(packed_bytes(), work() + kThreads));
    whole.a.specialize(text, "A", inputs());
    all_filters().specialize(text, "B", 1);
    whole.y.specialize(text, "Y", access_across_groups(whole, whole.y));
    return text.fixed_bool("kDepthwise", is_depthwise(whole))
        .variable_index("kGroupInputs", whole.b.extents.c)
        .fixed_int("kLanes", lanes_)
        .variable_index("kVectors", vectors())
        .fixed_int("kTileH", tile_.h)
        .fixed_int("kTileW", tile_.w)
        .variable_index("kTilesH", tiles().h)
        .variable_index("kTilesW", tiles().w)
        .variable_index("kWork", work())
        .fixed_int("kThreads", kThreads)
        .fixed_int("kBlocksPerSm", std::min(resident(), blocks_per_sm_))
        .fixed_bool("kUnrolled", is_unrolled());
  }

  cuda::LaunchShape launch_shape(int64_t /*multiprocessors*/) const override {
    return {blocks(), kThreads, 0};
  }

  /// The lines of L1 that one lane adds to its warp's access of `count` elements.
  double lines_of(const View& view, int64_t stride, int64_t count) const {
    const double pixel = real(tile_.w * stride) * std::abs(real(view.strides.w));
    const double lanes_of_pixel = product().y.strides.c == 1 ? real(vectors()) : 1;
    const double apart =
        lanes_of_pixel >= 32
            ? real(std::max(count, is_depthwise(product())
                                       ? 1
                                       : view.extents.c * lanes_ / product().y.extents.c))
            : pixel / lanes_of_pixel;
    return std::clamp(apart * real(view.element_bytes) / gpu::kLineBytes, 1.0 / 32, 1.0);
  }

  gpu::Demand demand() const override {
    const auto& cost = gpu::costs().channelwise;
    const Product& whole = product();
    const double channels = real(whole.b.extents.c * whole.a.depth.taps);
    const double pixels = real(patch_.h) * real(patch_.w);
    const double taps = real(window().taps());
    const double size = real(whole.a.element_bytes);
    const double values = pixels * real(inputs()) + taps * real(lanes_);
    const double fmas = taps * real(sums()) * (whole.arithmetic.is_quantized() ? cost.integer : 1);
    const double instructions =
        cost.thread + real(sums() * whole.arithmetic.formula_cost.operations) +
        channels * (fmas + (size < 4 ? values : 0) + cost.load * (pixels + taps) +
                    cost.loaded_byte * values * size);
    const int64_t access = std::min(lanes_, access_across_groups(whole, whole.y));

    return {.tiles = blocks(),
            .resident = resident(),
            .start = cost.start,
            .busy = kThreads *
                    (gpu::overlapped(2, {cost.issue * instructions / whole.gpu.fmas_per_cycle,
                                         cost.line * channels * pixels *
                                             lines_of(whole.a, window().stride.w, inputs())}) +
                     cost.stored_line * real(sums()) / real(access) * lines_of(whole.y, 1, access) +
                     cost.output * real(sums()) * cycles_per_output(whole, access)),
            .latency = cost.load_latency * channels * (is_unrolled() ? 1 : real(patch_.h)) +
                       cost.instruction_latency * instructions,
            .l2_bytes = kRereadShare * kThreads * channels * pixels * real(inputs()) * size,
            .memory_factor = cost.memory,
            .overlap = cost.overlap};
  }

  int64_t lanes_;
  Size2d tile_, patch_;
  int64_t blocks_per_sm_;
};

}  // namespace

void add_channelwise_plans(const gpu::SharedProduct& product, Plans& plans) {
  if (product->b.extents.c > 16 && product->y.extents.c > 4) return;
  const int64_t widest = std::min<int64_t>(product->a.widest_access(), 8);
  const int64_t most_lanes =
      std::gcd(widest, is_depthwise(*product) ? access_across_groups(*product, product->a)
                       : product->groups == 1 ? stored_channels(*product)
                                              : product->y.extents.c);
  for (int64_t lanes = most_lanes; lanes >= std::min<int64_t>(most_lanes, 2); lanes /= 2) {
    for (const Size2d tile :
         {Size2d(1, 1), {1, 2}, {1, 4}, {1, 7}, {2, 2}, {2, 4}, {2, 7}, {4, 1}, {4, 2}, {4, 4}}) {
      auto plan = std::make_unique<ChannelwisePlan>(product, lanes, tile);
      if (plan->pays() && plan->fits()) plans.push_back(std::move(plan));
    }
  }
}

}  // namespace shapejit::conv2d
