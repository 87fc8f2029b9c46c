#include "src/operations/conv/cpu/weight_gradient.hpp"

#include <algorithm>
#include <map>

#include "src/operations/conv/cpu/depthwise_gradient.hpp"
#include "templates/chains.hpp"
#include "templates/x86/lane_products.hpp"
#include "templates/x86/matrix_copy.hpp"

namespace shapejit::conv {
namespace {

using x86::kFloatBytes;

class WeightGradient final : public Executable {
 public:
  WeightGradient(const GradientBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads) {
    x86::Assembler a(b_.vectors);
    // The first and the last part along each axis are of every kind.
    for (int corner = 0; corner < 64; ++corner) {
      const auto end = [&](int bit, const cpu::Partition& parts) {
        return (corner >> bit & 1) * std::max<int64_t>(parts.count() - 1, 0);
      };
      const Block block = block_at(end(0, b_.bundles), end(1, b_.channels), end(2, b_.filters));
      finisher_.emit(a, part_of_dw(block, 0));
      if (b_.patches() == 0) continue;
      if (in_place_) {
        in_place_->emit(a, block.filters, b_.images.size(end(3, b_.images)));
      } else {
        emit(a, block, {end(3, b_.images), 0, end(4, b_.scanlines), end(5, b_.pixels)});
      }
    }
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    const int64_t floats = x_floats_ + dy_floats_ + sums_floats_ * (has_totals_ ? 2 : 1);
    return {.code_bytes = code_.size(),
            .scratch_bytes = floats * kFloatBytes,
            .useful_threads = threads_,
            .common_bytes = b_.slices > 1 ? b_.items() * sums_floats_ * kFloatBytes : 0};
  }

  void run(const Call& call) const override {
    auto* const of_slices = reinterpret_cast<float*>(call.team.common());
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* bytes) {
      auto* const scratch = reinterpret_cast<float*>(bytes);
      for (int64_t item = begin; item < end; ++item) {
        const Block block = block_at(item % b_.blocks());
        float* const sums =
            b_.slices > 1 ? of_slices + item * sums_floats_ : scratch + x_floats_ + dy_floats_;
        sum_slice(call, block, item / b_.blocks(), scratch, sums);
        if (b_.slices == 1) deliver(call, block, sums);
      }
    });
    if (b_.slices == 1) return;
    call.team.share(b_.blocks(), [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      for (int64_t index = begin; index < end; ++index) {
        float* const sums = of_slices + index * sums_floats_;
        for (int64_t slice = 1; slice < b_.slices; ++slice)
          add(sums + slice * b_.blocks() * sums_floats_, sums);
        deliver(call, block_at(index), sums);
      }
    });
  }

 private:
  struct Block {
    int64_t groups;
    int64_t first_channel, channels;  ///< Among all of x's.
    int64_t first_filter, filters;
  };
  using Patch = GradientBlocking::Patch;
  struct Functions {
    std::size_t pack_scanline, multiply;
  };
  using Shape = std::array<int64_t, 5>;

  Block block_at(int64_t bundle, int64_t channels, int64_t filters) const {
    const int64_t groups = b_.bundles.size(bundle);
    const int64_t first = b_.bundles.begin(bundle);
    return {groups, first * g_.group_inputs() + b_.channels.begin(channels),
            std::min(b_.channels.size(channels), groups * g_.group_inputs()),
            first * g_.group_outputs() + b_.filters.begin(filters),
            std::min(b_.filters.size(filters), groups * g_.group_outputs())};
  }
  Block block_at(int64_t index) const {
    const int64_t rest = index / b_.channels.count();
    return block_at(rest / b_.filters.count(), index % b_.channels.count(),
                    rest % b_.filters.count());
  }

  Patch patch_at(int64_t index) const {
    const auto take = [&](int64_t count) { return std::exchange(index, index / count) % count; };
    const int64_t pixels = take(b_.pixels.count());
    const int64_t scanlines = take(b_.scanlines.count());
    const int64_t depth = take(g_.out.size[kDepth]);
    return {index, depth, scanlines, pixels};
  }

  Shape shape_of(const Block& block, const Patch& patch) const {
    return {block.channels, block.filters, b_.images.size(patch.images),
            b_.scanlines.size(patch.scanlines), b_.pixels.size(patch.pixels)};
  }

  void emit(x86::Assembler& a, const Block& block, const Patch& patch) {
    const Shape shape = shape_of(block, patch);
    if (functions_.contains(shape)) return;
    const auto [channels, filters, images, scanlines, pixels] = shape;
    const Nchw& x = staging_.staged.strides;
    const int64_t panel_bytes = b_.panel() * b_.patch_pixels() * kFloatBytes;
    const x86::MicroKernel::Taps taps{g_.window[kWidth].taps,
                                      staging_.columns.dilation() * x.w * kFloatBytes};
    const std::vector<x86::MicroKernel::Taps> loops = {
        {images, x.n * kFloatBytes},
        {scanlines, scanlines > 1 ? staging_.rows.stride() * x.h * kFloatBytes : 0}};
    const int64_t pixel = pixels > 1 ? staging_.columns.stride() * x.w : 0;
    Functions& own = functions_[shape];
    own.pack_scanline = emit_copy(a, {pixels,
                                      filters,
                                      {g_.out.strides.along[kWidth], g_.out.strides.c},
                                      {b_.panel()},
                                      b_.panel(),
                                      panel_bytes});
    if (b_.is_depthwise()) {
      const int64_t dy_pixel = b_.panel() * kFloatBytes;
      own.multiply = emit_lane_products(
          a, {ceil_div(filters, b_.vectors.lanes()),
              {g_.window[kHeight].taps, staging_.rows.dilation() * x.h * kFloatBytes},
              taps,
              next_tap_ * kFloatBytes,
              {images, loops[0].a_bytes, scanlines * pixels * dy_pixel},
              {scanlines, loops[1].a_bytes, pixels * dy_pixel},
              {{pixels, 0, taps.count}},
              pixel * kFloatBytes,
              dy_pixel});
      return;
    }
    own.multiply = emit_micro_kernel(a, {.scanlines = taps.count,
                                         .rows = channels,
                                         .columns = round_up(filters, b_.vectors.lanes()),
                                         .steps = pixels,
                                         .taps = loops,
                                         .a = {x.c, pixel},
                                         .a_scanline_bytes = taps.a_bytes,
                                         .panel_vectors = b_.panel_vectors,
                                         .b = {b_.panel()},
                                         .b_panel_bytes = panel_bytes,
                                         .c = {channel_floats_},
                                         .c_scanline_bytes = next_tap_ * kFloatBytes,
                                         .epilogue = {.beta = 1}});
  }

  void add(const float* terms, float* sums) const {
    std::transform(sums, sums + sums_floats_, terms, sums, std::plus());
  }

  void sum_slice(const Call& call, const Block& block, int64_t slice, float* scratch,
                 float* sums) const {
    float* const totals = scratch + x_floats_ + dy_floats_ + sums_floats_;
    std::fill_n(sums, sums_floats_, 0);
    if (has_totals_) std::fill_n(totals, sums_floats_, 0);
    const int64_t first = b_.patches() * slice / b_.slices;
    for (int64_t index = first; index < b_.patches() * (slice + 1) / b_.slices; ++index) {
      if (in_place_) {
        in_place_->add(code_, call, block.first_filter, block.filters, patch_at(index),
                       sums + first_tap_);
      } else {
        add_patch(call, block, patch_at(index), scratch, sums);
      }
      if (!has_totals_ || (index - first + 1) % kLongestChain != 0) continue;
      for (int64_t i = 0; i < sums_floats_; ++i) carry(sums[i], totals[i]);
    }
    if (has_totals_) add(totals, sums);
  }

  void add_patch(const Call& call, const Block& block, const Patch& patch, float* x,
                 float* sums) const {
    const Shape shape = shape_of(block, patch);
    const Functions& functions = functions_.at(shape);
    const auto [channels, filters, images, scanlines, pixels] = shape;
    const int64_t n = b_.images.begin(patch.images);
    const Sizes corner{patch.depth, b_.scanlines.begin(patch.scanlines),
                       b_.pixels.begin(patch.pixels)};
    float* const dy = x + x_floats_;
    const Strides& from = g_.out.strides;
    for (int64_t row = 0; row < images * scanlines; ++row) {
      const int64_t offset = (n + row / scanlines) * from.n + block.first_filter * from.c +
                             from.offset(corner) + row % scanlines * from.along[kHeight];
      code_.function_at<x86::CopyFunction>(functions.pack_scanline)(
          call.input(1) + offset * kFloatBytes, dy + row * pixels * b_.panel());
    }
    const auto start = [&](SpatialAxis axis) {
      return corner[axis] * g_.window[axis].stride - g_.window[axis].before;
    };
    const Sizes kernel = g_.kernel();
    const x86::Range deep = x86::Range::inside(start(kDepth), g_.window[kDepth].dilation,
                                               kernel[kDepth], g_.in.size[kDepth]);
    const Nchw& staged = staging_.staged.strides;
    for (int64_t tap = deep.begin; tap < deep.end; ++tap) {
      const int64_t depth = start(kDepth) + tap * g_.window[kDepth].dilation;
      for (int64_t image = 0; image < images; ++image) {
        staging_.stage(call.x() + depth * g_.in.strides.along[kDepth] * kFloatBytes,
                       {n + image, block.first_channel, start(kHeight), start(kWidth)}, channels,
                       {}, reinterpret_cast<std::byte*>(x + image * staged.n));
      }
      float* const plane = sums + first_tap_ + tap * kernel[kHeight] * kernel[kWidth] * next_tap_;
      if (b_.is_depthwise()) {
        code_.function_at<x86::LaneProductsFunction>(functions.multiply)(x, dy, plane);
        continue;
      }
      for (int64_t row = 0; row < kernel[kHeight]; ++row) {
        code_.function_at<x86::MicroKernelFunction>(functions.multiply)(
            x + row * staging_.rows.dilation() * staged.h, dy,
            plane + row * kernel[kWidth] * next_tap_, nullptr, nullptr, nullptr);
      }
    }
  }

  /// dw as one image, with a channel for each filter.
  cpu::Finisher finisher_of_dw() const {
    const int64_t terms = g_.group_inputs() * b_.taps();
    const int64_t rows = has_channels_last_ ? b_.taps() : 1;
    return {nullptr,
            Images({1, g_.out.c, rows, terms / rows}, Layout::nchw),
            {},
            {{b_.sums_row()}, tap_floats_}};
  }

  /// That of one group, or of all if they are depthwise.
  cpu::Finisher::Block part_of_dw(const Block& block, int64_t group) const {
    const int64_t per_channel = has_channels_last_ ? 1 : b_.taps();
    return {{0, block.first_filter + group * g_.group_outputs(), 0,
             block.first_channel % g_.group_inputs() * per_channel},
            b_.taps() / per_channel,
            block.channels / block.groups * per_channel,
            b_.is_depthwise() ? block.filters : block.filters / block.groups};
  }

  void deliver(const Call& call, const Block& block, const float* sums) const {
    for (int64_t group = 0; group < (b_.is_depthwise() ? 1 : block.groups); ++group) {
      finisher_.run(code_, call, part_of_dw(block, group),
                    sums + group * (g_.group_inputs() * channel_floats_ + g_.group_outputs()));
    }
  }

  conv2d::Staging staging() const {
    const Images staged = b_.staged_x();
    const Volumes& x = g_.in;
    return {
        Images({x.n, x.c, x.size[kHeight], x.size[kWidth]}, staged.layout, x.strides.of_images()),
        staged, b_.staged(kHeight), b_.staged(kWidth), conv2d::kF32};
  }

  GradientBlocking b_;
  const Geometry& g_ = b_.geometry;
  int threads_;
  conv2d::Staging staging_ = staging();
  int64_t x_floats_ = round_up(staging_.staged.span(), 16);
  int64_t dy_floats_ = round_up(b_.dy_floats(), 16);
  int64_t sums_floats_ = b_.sums_floats();
  bool has_totals_ = ceil_div(b_.patches(), b_.slices) > kLongestChain;
  // The sums have dw's order of channels and taps.
  bool has_channels_last_ = g_.conv.w_layout == WeightLayout::ohwi && g_.group_inputs() > 1;
  int64_t tap_floats_ = has_channels_last_ ? sums_floats_ / b_.taps() : b_.sums_row();
  int64_t channel_floats_ = b_.sums_row() * (has_channels_last_ ? 1 : b_.taps());
  int64_t first_tap_ = g_.conv.flip ? (b_.taps() - 1) * tap_floats_ : 0;
  int64_t next_tap_ = g_.conv.flip ? -tap_floats_ : tap_floats_;
  std::optional<DepthwiseGradient> in_place_ =
      b_.reads_in_place() ? std::optional(DepthwiseGradient(b_, next_tap_)) : std::nullopt;
  cpu::Finisher finisher_ = finisher_of_dw();
  std::map<Shape, Functions> functions_;
  x86::CodeBlock code_;
};

}  // namespace

std::unique_ptr<Executable> GradientBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<WeightGradient>(*this, threads, listings);
}

}  // namespace shapejit::conv
