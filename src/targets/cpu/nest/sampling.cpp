#include "src/targets/cpu/nest/sampling.hpp"

#include <algorithm>
#include <cmath>

#include "src/targets/cpu/streaming.hpp"

namespace shapejit::cpu {
namespace {

using SampledAxis = layout::SampledAxis<int64_t>;

constexpr int64_t kStripFloats = 4096;
constexpr int64_t kMostTableEntries = 1 << 14;
constexpr int kMostSourceVectors = 8;
/// The weight of a repeated tap. With 0, an infinite one would give NaN.
constexpr float kNextToNothing = 0x1p-100F;

/// Three planes of four-byte entries, each [tap][output]: indices, weights and places, as
/// x86::Lookup has them.
struct Table {
  int64_t plane() const { return taps * row; }
  int64_t bytes() const { return round_up(3 * plane() * x86::kFloatBytes, x86::kCacheLine); }

  /// Its indices count from `origin`.
  void fill(std::byte* memory, const SampledAxis& axis, int64_t first_output, int64_t outputs,
            int64_t origin) const {
    auto* const indices = reinterpret_cast<std::int32_t*>(memory);
    auto* const weights = reinterpret_cast<float*>(indices + plane());
    for (int64_t output = 0; output < outputs; ++output) {
      const layout::Taps<int64_t> own = axis.taps(first_output + output);
      const int64_t last = own.count - 1;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t index = own.first + std::min(tap, last) * axis.dilation - origin;
        indices[tap * row + output] = static_cast<std::int32_t>(index);
        weights[tap * row + output] = tap <= last ? own.weight_of(tap) : kNextToNothing;
      }
    }
  }

  /// Leaves the least index of each vector's lanes in its first.
  void find_places(std::byte* memory, int64_t outputs, int64_t lanes) const {
    auto* const indices = reinterpret_cast<std::int32_t*>(memory);
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t first = 0; first < outputs; first += lanes) {
        const std::span own(indices + tap * row + first, std::min(lanes, outputs - first));
        const std::int32_t least = std::ranges::min(own);
        std::ranges::transform(own, own.data() + 2 * plane(),
                               [&](std::int32_t index) { return index - least; });
        own[0] = least;
      }
    }
  }

  int64_t taps, row;
};

class LoadedSampling final : public Executable {
 public:
  LoadedSampling(const SamplingBlocking& blocking, int threads, Listings* listings)
      : b_(blocking),
        threads_(threads),
        down_{b_.down().most_taps, 1},
        across_{b_.across().most_taps, b_.table_row()},
        channel_blocks_(ceil_div(b_.channels().extent, b_.channel_block)),
        items_of_a_segment_(b_.items() / ceil_div(b_.pixels().extent, b_.segment)) {
    x86::Assembler a(b_.vectors);
    const auto program = program_of(b_.problem.formula);
    for (const bool last_channels : {false, true}) {
      const int64_t channels = size_of_part(b_.channels(), b_.channel_block, last_channels);
      down_functions_[last_channels ? 1 : 0] = emit_rows(a, step_down(channels));
      for (const bool last_segment : {false, true}) {
        x86::NestBlock block =
            step_across(channels, size_of_part(b_.pixels(), b_.segment, last_segment));
        block.formula = program.get();
        auto& both = across_functions_[last_channels ? 1 : 0][last_segment ? 1 : 0];
        both.fill(emit_rows(a, block));
        block.streams = b_.streams;
        if (b_.streams) both[1] = emit_rows(a, block);
      }
    }
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    // A vector of the strip's last pixels is read whole.
    const int64_t strip = b_.channel_block * strip_row() + int64_t{kMostSourceVectors + 1} * 16;
    return {.code_bytes = code_.size(),
            .scratch_bytes = down_.bytes() + across_.bytes() + strip * x86::kFloatBytes,
            .useful_threads = threads_};
  }

  void run(const Call& call) const override {
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(call.y()) % x86::kCacheLine == 0;
    const Views views = views_of(call);
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      int64_t origin = 0;
      for (int64_t item = begin; item < end; ++item) {
        const int64_t first_pixel = item / items_of_a_segment_ * b_.segment;
        if (item == begin || item % items_of_a_segment_ == 0)
          origin = start_segment(first_pixel, scratch + down_.bytes());
        run_item(views, item % items_of_a_segment_, first_pixel, origin, is_aligned, scratch);
      }
      if (b_.streams) StreamedBlock::finish();
    });
  }

 private:
  static int64_t size_of_part(const Loop& loop, int64_t part, bool is_last) {
    return is_last ? (loop.extent - 1) % part + 1 : part;
  }

  int64_t strip_row() const { return round_up(b_.strip_pixels(), b_.lanes_across ? 16 : 1); }
  int64_t strip_channel_stride() const { return b_.lanes_across ? strip_row() : 1; }
  int64_t strip_pixel_stride() const { return b_.lanes_across ? 1 : b_.channel_block; }

  std::vector<Loop> in_order(const Loop& channels, const Loop& pixels) const {
    return b_.lanes_across ? std::vector{channels, pixels} : std::vector{pixels, channels};
  }

  x86::NestBlock step_down(int64_t channels) const {
    const Nest& whole = b_.problem.nest;
    Nest nest{.kind = whole.kind,
              .loops = in_order(
                  {channels, {b_.channels().strides[kViewOfX], strip_channel_stride()}},
                  {b_.strip_pixels(), {b_.pixels().strides[kViewOfX], strip_pixel_stride()}}),
              .types = {whole.types[kViewOfX], DType::f32, DType::s32}};
    nest = simplified(nest, kViewOfY);
    const int64_t rows_ahead = ceil_div(b_.down().inputs, b_.down().outputs);
    nest.loops.push_back({down_.taps, {0, 0, 1}, Loop::Role::reduced});
    return {.nest = nest,
            .lookup = x86::Lookup{b_.scanlines().strides[kViewOfX], 0, down_.plane()},
            .lookahead = {whole.bytes_of(kViewOfX) > real(l2_bytes())
                              ? rows_ahead * b_.scanlines().strides[kViewOfX]
                              : 0}};
  }

  x86::NestBlock step_across(int64_t channel_count, int64_t pixel_count) const {
    Loop channels{channel_count, b_.channels().strides};
    Loop pixels{pixel_count, b_.pixels().strides};
    channels.strides[kViewOfX] = strip_channel_stride();
    pixels.strides[kViewOfX] = 0;
    pixels.strides[kSideView] = 1;
    Nest nest{b_.problem.nest.kind, in_order(channels, pixels), b_.problem.nest.types};
    nest.types[kViewOfX] = DType::f32;
    nest.types[kSideView] = DType::s32;
    nest.loops.push_back({across_.taps, {0, 0, across_.row}, Loop::Role::reduced});
    return {.nest = nest,
            .lookup = x86::Lookup{strip_pixel_stride(), 0, across_.plane(), 2 * across_.plane(),
                                  b_.lanes_across ? b_.source_vectors() : 0}};
  }

  /// Returns the first pixel of x that its strips have.
  int64_t start_segment(int64_t first_pixel, std::byte* table) const {
    const SampledAxis& axis = b_.across();
    const int64_t outputs = std::min(b_.segment, axis.outputs - first_pixel);
    int64_t origin = axis.inputs - b_.strip_pixels();
    for (int64_t i = 0; i < outputs; ++i)
      origin = std::min(origin, axis.taps(first_pixel + i).first);
    across_.fill(table, axis, first_pixel, outputs, origin);
    if (b_.lanes_across) across_.find_places(table, outputs, b_.vectors.lanes());
    return origin;
  }

  void run_item(Views views, int64_t item, int64_t first_pixel, int64_t origin, bool is_aligned,
                std::byte* scratch) const {
    // Memory is read in order either way.
    const int64_t height = b_.scanlines().extent;
    const int64_t scanline = b_.lanes_across ? item % height : item / channel_blocks_ % height;
    const int64_t block =
        b_.lanes_across ? item / height % channel_blocks_ : item % channel_blocks_;
    const int64_t image = item / (height * channel_blocks_);
    const Nest& nest = b_.problem.nest;
    for (int view = 0; view < nest.views(); ++view) {
      const bool is_x = view == kViewOfX;
      views[view] +=
          size_of(nest.types[view]) * (image * b_.images().strides[view] +
                                       block * b_.channel_block * b_.channels().strides[view] +
                                       (is_x ? 0 : scanline) * b_.scanlines().strides[view] +
                                       (is_x ? origin : first_pixel) * b_.pixels().strides[view]);
    }
    std::byte* const strip = scratch + down_.bytes() + across_.bytes();
    const bool last_channels = block == channel_blocks_ - 1;
    const bool last_segment = first_pixel + b_.segment >= b_.pixels().extent;
    down_.fill(scratch, b_.down(), scanline, 1, 0);
    const std::array<const std::byte*, 3> to_strip = {views[kViewOfX], strip, scratch};
    code_.function_at<x86::NestFunction>(down_functions_[last_channels ? 1 : 0])(to_strip.data());
    views[kViewOfX] = strip;
    views[kSideView] = scratch + down_.bytes();
    code_.function_at<x86::NestFunction>(
        across_functions_[last_channels ? 1 : 0][last_segment ? 1 : 0][is_aligned ? 1 : 0])(
        views.data());
  }

  SamplingBlocking b_;
  int threads_;
  Table down_, across_;
  int64_t channel_blocks_, items_of_a_segment_;
  x86::CodeBlock code_;
  // By whether it has the last channels, the last segment, and an aligned y.
  std::array<std::size_t, 2> down_functions_{};
  std::array<std::size_t, 2> across_functions_[2][2]{};
};

}  // namespace

SamplingBlocking::SamplingBlocking(const NestProblem& its_problem, bool with_lanes_across,
                                   x86::Isa isa)
    : problem(its_problem),
      vectors(isa),
      lanes_across(with_lanes_across),
      segment(pixels().extent),
      channel_block(lanes_across ? 1 : std::min<int64_t>(channels().extent, 512)) {
  const int64_t grain = lanes_across ? vectors.lanes() : 1;
  // Nothing is fetched during the step across, so memory idles unless the steps alternate quickly.
  const bool mostly_reads = !lanes_across && across().inputs >= 2 * across().outputs &&
                            problem.nest.bytes_of(kViewOfX) > real(l2_bytes());
  const int64_t most_floats = mostly_reads ? kStripFloats / 4 : kStripFloats;
  const auto is_too_long = [&] {
    // The strips of short segments would mostly overlap.
    const bool may_shrink = spread_of(segment) > 4 * (across().most_taps - 1) * across().dilation;
    return segment * across().most_taps > kMostTableEntries ||
           (may_shrink && strip_pixels() * channel_block > most_floats);
  };
  while (segment > grain && is_too_long()) segment = round_up(ceil_div(segment, 2), grain);
  // Short scanlines share the cost of an item.
  constexpr int64_t kLeastFloats = 1024;
  if (lanes_across)
    channel_block =
        even_part(channels().extent, std::max<int64_t>(kLeastFloats / strip_pixels(), 1));
}

int64_t SamplingBlocking::spread_of(int64_t outputs) const {
  const SampledAxis& axis = across();
  // The padding shifts a dilated window's first tap, and rounding any other's.
  if (axis.sampling == layout::Sampling::window)
    return (outputs - 1) * axis.stride + (axis.dilation > 1 ? axis.dilation : 0);
  const double slope = axis.sampling == layout::Sampling::adaptive
                           ? real(axis.inputs) / real(axis.outputs)
                           : axis.scale;
  return static_cast<int64_t>(std::ceil(real(outputs - 1) * slope)) + 2;
}

int64_t SamplingBlocking::strip_pixels() const {
  return std::min(spread_of(segment) + (across().most_taps - 1) * across().dilation + 1,
                  across().inputs);
}

int SamplingBlocking::source_vectors() const {
  const int64_t spread = spread_of(std::min<int64_t>(segment, vectors.lanes()));
  return static_cast<int>(std::min(spread, across().inputs - 1) / vectors.lanes() + 1);
}

bool SamplingBlocking::fits() const {
  return !lanes_across || source_vectors() <= kMostSourceVectors;
}

bool SamplingBlocking::may_stream() const {
  return cpu::may_stream(problem.nest, lanes_across ? pixels() : channels(), vectors.lanes());
}

std::string SamplingBlocking::parameters() const {
  return fmt::format("lanes={}{}", lanes_across ? "pixels" : "channels",
                     streams ? " streamed" : "");
}

int64_t SamplingBlocking::items() const {
  return ceil_div(pixels().extent, segment) * images().extent * scanlines().extent *
         ceil_div(channels().extent, channel_block);
}

Cycles SamplingBlocking::estimate() const {
  constexpr double kItem = 100;
  constexpr double kTap = 1;
  const Loop& lanes = lanes_across ? pixels() : channels();
  const auto vectors_of = [&](int64_t pixel_count) {
    return real(lanes_across ? channel_block * ceil_div(pixel_count, vectors.lanes())
                             : pixel_count * ceil_div(channel_block, vectors.lanes()));
  };
  const auto access = [&](NestView view) {
    return access_cycles(lanes.strides[view], std::min<int64_t>(lanes.extent, vectors.lanes()));
  };
  Cycles cycles = memory_cycles(problem, streams);
  cycles.arithmetic =
      real(items()) *
      (kItem +
       vectors_of(strip_pixels()) * (real(down().most_taps) * (access(kViewOfX) + kTap) + 1) +
       vectors_of(segment) *
           (real(across().most_taps) * (kTap + (lanes_across ? source_vectors() : 0.5)) +
            access(kViewOfY)));
  return cycles;
}

std::unique_ptr<Executable> SamplingBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<LoadedSampling>(*this, threads, listings);
}

}  // namespace shapejit::cpu
