// Plans templates/cuda/conv/channelwise_gradient.cu.
#include <algorithm>
#include <bit>
#include <numeric>

#include "src/operations/conv/cuda/algorithms.hpp"

namespace shapejit::conv {
namespace {

using gpu::Product;
using gpu::View;

constexpr int64_t kThreads = 256;

/// How the sums and the pixels are shared out.
struct Shares {
  Shares(const Product& product, int64_t its_lanes, int64_t most_sums, int64_t its_items)
      : x(*product.a.windows), dy(*product.b.windows), lanes(its_lanes) {
    const Size2d kernel = x.window.kernel;
    taps.w = even_part(kernel.w, most_sums / lanes);
    taps.h = even_part(kernel.h, most_sums / lanes / taps.w);
    // Windows share pixels only if they overlap.
    const bool overlap = x.window.dilation.w == 1 && x.window.stride.w < taps.w;
    strip = even_part(dy.extents.w, overlap ? (lanes > 4 ? 4 : 8) : 2);
    all_items = product.out_channels() / lanes * x.extents.c * x.depth.taps *
                ceil_div(kernel.h, taps.h) * ceil_div(kernel.w, taps.w);
    items = even_part(all_items, its_items);
  }

  bool is_depthwise() const { return x.extents.c * dy.extents.c == 1; }
  int64_t sums() const { return taps.h * taps.w * lanes; }
  int64_t walkers() const { return kThreads / items; }
  int64_t strips() const { return dy.rows() / dy.extents.w * ceil_div(dy.extents.w, strip); }
  int64_t turns() const { return ceil_div(strips(), walkers()); }
  int64_t tiles() const { return ceil_div(all_items, items); }
  /// Of one row of taps, for a strip.
  int64_t loaded_pixels() const {
    const bool shares = x.window.dilation.w == 1 && x.window.stride.w < taps.w;
    return shares ? (strip - 1) * x.window.stride.w + taps.w : strip * taps.w;
  }

  View x, dy;
  int64_t lanes;
  Size2d taps;
  int64_t strip = 0, all_items = 0, items = 0;
};

class ChannelwiseGradientPlan final : public gpu::TemplatePlan {
 public:
  ChannelwiseGradientPlan(const gpu::SharedProduct& shared, Shares shares, int64_t slices)
      : TemplatePlan(shared), s_(std::move(shares)), slices_(slices) {}

  std::string algorithm() const override { return "channelwise"; }
  std::string parameters() const override {
    return fmt::format("lanes={} taps={}x{} items={}", s_.lanes, s_.taps.h, s_.taps.w, s_.items);
  }

  bool fits() const { return resident() > 0 && std::max(blocks(), s_.turns()) <= kMaxExtent; }

 private:
  int64_t blocks() const { return s_.tiles() * slices_; }
  int64_t own_turns() const { return ceil_div(s_.turns(), slices_); }
  int64_t inputs() const { return s_.is_depthwise() ? s_.lanes : 1; }
  int64_t shared_bytes() const { return s_.sums() * (kThreads + 1) * 4; }
  int64_t resident() const {
    const bool is_long = own_turns() * s_.strip > product().arithmetic.longest_fma_chain();
    const int64_t words = ceil_div(inputs() * s_.x.element_bytes, 4);
    const int64_t registers = 40 + s_.sums() * (is_long ? 2 : 1) + s_.strip * s_.lanes +
                              s_.taps.h * s_.loaded_pixels() * words / 2;
    return product().gpu.resident_blocks(kThreads, std::min<int64_t>(registers, 255),
                                         shared_bytes());
  }

  std::string_view template_name() const override { return "conv/channelwise_gradient"; }

  cuda::Prelude prelude() const override {
    cuda::Prelude text = product().prelude(1, s_.all_items + s_.strips() + slices_ * kThreads);
    s_.x.specialize(text, "A", inputs());
    s_.dy.specialize(text, "B", s_.lanes);
    product().y.specialize(text, "Y", 1);
    return text.fixed_bool("kDepthwise", s_.is_depthwise())
        .fixed_int("kLanes", s_.lanes)
        .fixed_int("kTapsH", s_.taps.h)
        .fixed_int("kTapsW", s_.taps.w)
        .fixed_int("kStrip", s_.strip)
        .fixed_index("kStrips", s_.strips())
        .fixed_index("kAllItems", s_.all_items)
        .fixed_int("kItems", s_.items)
        .fixed_int("kItemTiles", s_.tiles())
        .fixed_int("kTurns", own_turns())
        .fixed_int("kThreads", kThreads)
        .fixed_int("kBlocksPerSm", resident());
  }

  cuda::LaunchShape launch_shape(int64_t /*multiprocessors*/) const override {
    return {blocks(), kThreads, shared_bytes()};
  }

  double memory_bytes() const override { return product().memory_bytes(slices_); }

  /// Its constants are estimates from times on an H200.
  gpu::Demand demand() const override {
    const double loads = real(s_.strip + s_.taps.h * s_.loaded_pixels());
    const double values = real(s_.strip * s_.lanes + s_.taps.h * s_.loaded_pixels() * inputs());
    const double turn =
        40 + real(s_.sums() * s_.strip) + 3 * loads + (s_.x.element_bytes == 2 ? values : 0);
    const double adding = 6 * real(s_.sums()) + 40 * real(s_.sums()) / real(s_.walkers());
    // A warp's load takes a turn for each line of L1.
    const double run_bytes =
        s_.x.strides.c == 1 ? real(std::min(s_.items * s_.lanes, product().out_channels()) * 2) : 4;
    const double lines =
        std::min(32 * real(s_.lanes * s_.x.element_bytes) / std::min(run_bytes, 128.0), 32.0);
    const double turns = real(own_turns());
    return {.tiles = blocks(),
            .resident = resident(),
            .start = 2500,
            .busy = kThreads / 32.0 * (turns * std::max(turn / 3.2, loads * lines) + adding / 3),
            .latency = turns * (700 + 1.2 * turn) + 3 * adding + 1000,
            .l2_bytes = 0.5 * turns * kThreads * values * real(s_.x.element_bytes),
            .memory_factor = 1.1,
            .overlap = 2};
  }

  Shares s_;
  int64_t slices_;
};

}  // namespace

void add_channelwise_gradient_plans(const gpu::Route& route, Plans& plans) {
  constexpr int64_t kMostInputs = 8;
  const Product& product = *route.product();
  const View& x = *product.a.windows;
  const View& dy = *product.b.windows;
  if (x.extents.c > kMostInputs || dy.rows() == 0) return;
  const auto across_groups = [&](View view) {
    view.extents.c *= product.groups;
    view.group_stride = 0;
    return view.access_along_channels();
  };
  const int64_t most_lanes = std::gcd(
      across_groups(dy), x.extents.c * dy.extents.c == 1 ? across_groups(x) : dy.extents.c);
  for (int64_t lanes = most_lanes; lanes >= std::min<int64_t>(most_lanes, 2); lanes /= 2) {
    for (const int64_t most_sums : {32, 72}) {
      int64_t previous = 0;
      for (const int64_t most_items : {8, 32}) {
        const Shares shares(product, lanes, most_sums, most_items);
        const bool repeats =
            most_sums > 32 && shares.sums() == Shares(product, lanes, 32, most_items).sums();
        if (std::exchange(previous, shares.items) == shares.items || repeats) continue;
        std::vector<int64_t> counts = route.slice_counts(shares.tiles(), shares.turns(), 1);
        counts.push_back(1);
        for (const int64_t slices : counts) {
          auto plan =
              std::make_unique<ChannelwiseGradientPlan>(route.product(slices), shares, slices);
          if (plan->fits()) route.add(std::move(plan), slices, plans);
        }
      }
    }
  }
}

}  // namespace shapejit::conv
