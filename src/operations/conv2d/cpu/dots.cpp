// Convolution of nhwc with a few filters, on templates/x86/dots: lanes run along the channels, so
// none is wasted and x is read where it lies.
//
// A work item is a part of one output row. Each tap adds to the sums of the pixels that have it
// inside the image.
#include "templates/x86/dots.hpp"

#include <map>

#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "templates/chains.hpp"

namespace shapejit::conv2d {
namespace {

using x86::kFloatBytes;

struct DotsBlocking {
  static std::string algorithm() { return "dots"; }
  std::string packed_format() const { return geometry.packed_format("dots"); }
  std::string parameters() const { return fmt::format("pixels={}", pixels.part); }
  int64_t items() const { return geometry.conv.x.n * geometry.y.extents.h * pixels.count(); }

  cpu::Cycles estimate() const {
    const cpu::Costs& costs = cpu::costs();
    const double calls = real(items() * geometry.conv.groups * geometry.window.taps()) *
                         share_inside(rows_of(geometry));
    const double rows =
        real(pixels.total) / real(pixels.count()) * share_inside(columns_of(geometry));
    const double filter_bytes = real(geometry.conv.k * geometry.reduction() * kFloatBytes);
    return {
        calls * cpu::dots_cycles(geometry.group_outputs(), rows, geometry.group_inputs(), vectors) +
            (filter_bytes > real(cpu::l1_bytes()) ? real(items()) * filter_bytes * costs.l2_byte
                                                  : 0),
        real(items()) * (costs.narrow_item +
                         costs.narrow_transposed_row *
                             real(pixels.part * ceil_div(geometry.conv.k, vectors.lanes()))),
        costs.dots_fetch * cpu::fetch_cycles(image_bytes(geometry), image_bytes(geometry)) +
            real(items()) * cpu::fetch_cycles(filter_bytes, filter_bytes)};
  }

  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  Geometry geometry;
  x86::VectorType vectors;
  Partition pixels;
};

class Dots final : public Executable {
 public:
  Dots(const DotsBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads) {
    x86::Assembler a(b_.vectors);
    for (int64_t part = 0; part < b_.pixels.count(); ++part) {
      for (int64_t tap = 0; tap < columns_.taps; ++tap) {
        const int64_t count = columns_of_part(part).outputs_inside(tap).size();
        if (count > 0 && !functions_.contains(count))
          functions_[count] = emit_dots(a, dots_of(count));
      }
    }
    for (int kind = 0; kind < b_.pixels.kinds(); ++kind)
      finisher_.emit(a, {{}, 1, b_.pixels.size_of_kind(kind), b_.geometry.conv.k});
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    const Geometry& geometry = b_.geometry;
    Footprint footprint{code_.size(), geometry.conv.k * sums_pitch_ * kFloatBytes, threads_};
    footprint.packed[kSecondFactor] = {
        .packed_bytes = geometry.window.taps() * tap_floats_ * kFloatBytes,
        .format = b_.packed_format()};
    return footprint;
  }

  /// As [tap][filter][channel], with each filter in whole cache lines.
  void pack(std::size_t /*input*/, const std::byte* weights, std::byte* packed,
            void* /*stream*/) const override {
    const int64_t channels = b_.geometry.group_inputs();
    for (int64_t k = 0; k < b_.geometry.conv.k; ++k) {
      float* const to = reinterpret_cast<float*>(packed) + k * filter_pitch_;
      b_.geometry.for_each_weight(k, [&](int64_t position, int64_t offset) {
        to[position / channels * tap_floats_ + position % channels] =
            reinterpret_cast<const float*>(weights)[offset];
      });
    }
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      const int64_t parts = b_.pixels.count();
      for (int64_t item = begin; item < end; ++item) {
        convolve(call, item / parts / rows_.outputs, item / parts % rows_.outputs, item % parts,
                 reinterpret_cast<float*>(scratch));
      }
    });
  }

 private:
  x86::SlidingAxis columns_of_part(int64_t part) const {
    return columns_.part(b_.pixels.begin(part), b_.pixels.size(part));
  }

  x86::Dots dots_of(int64_t pixels) const {
    const Geometry& geometry = b_.geometry;
    return {static_cast<int>(geometry.group_outputs()),
            pixels,
            geometry.group_inputs(),
            filter_pitch_ * kFloatBytes,
            columns_.stride * geometry.x.strides.w * kFloatBytes,
            sums_pitch_ * kFloatBytes};
  }

  void convolve(const Call& call, int64_t n, int64_t row, int64_t part, float* sums) const {
    const Geometry& geometry = b_.geometry;
    const int64_t filters = geometry.group_outputs();
    const int64_t channels = geometry.group_inputs();
    const x86::SlidingAxis columns = columns_of_part(part);
    const x86::Range tap_rows = rows_.taps_inside(row);
    std::fill_n(sums, geometry.conv.k * sums_pitch_, 0);
    for (int64_t r = tap_rows.begin; r < tap_rows.end; ++r) {
      for (int64_t s = 0; s < columns.taps; ++s) {
        const x86::Range pixels = columns.outputs_inside(s);
        if (pixels.size() == 0) continue;
        auto* const dots =
            code_.function_at<x86::DotsFunction>(functions_.find(pixels.size())->second);
        const float* const x =
            reinterpret_cast<const float*>(call.x()) +
            geometry.x.offset(n, 0, rows_.pixel_of(row, r), columns.pixel_of(pixels.begin, s));
        const float* const w =
            reinterpret_cast<const float*>(call.w()) + (r * columns.taps + s) * tap_floats_;
        for (int64_t group = 0; group < geometry.conv.groups; ++group) {
          dots(w + group * filters * filter_pitch_, x + group * channels,
               sums + group * filters * sums_pitch_ + pixels.begin);
        }
      }
    }
    finisher_.run(code_, call,
                  {{n, 0, row, b_.pixels.begin(part)}, 1, columns.outputs, geometry.conv.k}, sums);
  }

  DotsBlocking b_;
  int threads_;
  x86::SlidingAxis rows_ = rows_of(b_.geometry);
  x86::SlidingAxis columns_ = columns_of(b_.geometry);
  int64_t filter_pitch_ = round_up(b_.geometry.group_inputs(), x86::kCacheLine / kFloatBytes);
  int64_t tap_floats_ = b_.geometry.conv.k * filter_pitch_;
  int64_t sums_pitch_ = round_up(b_.pixels.size(0), b_.vectors.lanes());
  cpu::Finisher finisher_{
      b_.geometry.formula, b_.geometry.y, kF32.epilogue(b_.geometry.conv), {{1, sums_pitch_}}};
  std::map<int64_t, std::size_t> functions_;  // By the count of pixels.
  x86::CodeBlock code_;
};

std::unique_ptr<Executable> DotsBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<Dots>(*this, threads, listings);
}

}  // namespace

void add_dots_plans(const Geometry& geometry, x86::Isa isa, Plans& plans) {
  constexpr int64_t kMostFilters = 12;
  constexpr int64_t kLeastChannels = 16;
  constexpr int64_t kWidestImage = 1 << 20;
  constexpr int64_t kWidestKernel = 32;
  const Conv2d& conv = geometry.conv;
  const int64_t width = geometry.y.extents.w;
  // The taps add up as one chain.
  if (conv.dtype != DType::f32 || geometry.x.block > 1 || geometry.x.strides.c != 1 ||
      geometry.group_outputs() > kMostFilters || geometry.group_inputs() < kLeastChannels ||
      geometry.window.taps() > kLongestChain || conv.kernel.w > kWidestKernel ||
      std::max(width, conv.stride.w) > kWidestImage)
    return;
  // The pixels of a tap row stay in L1 for its other taps.
  constexpr int64_t kTile = 8;
  const int64_t most = cpu::l1_bytes() / 2 / (conv.x.c * conv.stride.w * kFloatBytes);
  plans.push_back(cpu::plan_of(
      DotsBlocking{geometry, x86::VectorType(isa),
                   cpu::cut(width, std::clamp<int64_t>(most, 2 * kTile, 256), kTile)}));
}

}  // namespace shapejit::conv2d
