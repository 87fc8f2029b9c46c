// Plans and drives templates/x86/lanewise_conv. A work item is one output row of a chunk of
// channels.
#include <algorithm>
#include <array>

#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "templates/chains.hpp"
#include "templates/x86/lanewise_conv.hpp"

namespace shapejit::conv2d {
namespace {

using x86::kFloatBytes;

/// Taps along a row and border tiles are written out, so these bound the size of the code.
constexpr int64_t kTallestKernel = 31;
constexpr int64_t kLargestPad = 32;
constexpr int64_t kMostMultiplies = 80'000;

struct LanewiseBlocking {
  static std::string algorithm() { return "lanewise"; }
  std::string packed_format() const {
    return geometry.packed_format(fmt::format("lanewise {}", vectors.lanes()));
  }
  std::string parameters() const { return fmt::format("channels={}", channels.part); }
  int64_t items() const { return geometry.conv.x.n * channels.count() * geometry.y.extents.h; }
  int64_t vector_bytes() const { return geometry.reduction() * vectors.bytes; }
  /// From L3 it costs more than it gains.
  bool looks_ahead() const {
    const int64_t pixel = geometry.conv.k;
    return geometry.conv.layout == Layout::nhwc && channels.count() == 1 &&
           geometry.x.strides.w == pixel && geometry.y.strides.w == pixel &&
           geometry.conv.stride.w <= geometry.conv.kernel.w &&
           image_bytes(geometry) > cpu::costs().l3_megabytes * (1 << 20);
  }

  cpu::Cycles estimate() const {
    const cpu::Costs& costs = cpu::costs();
    const double outputs = real(geometry.pixels() * ceil_div(geometry.conv.k, vectors.lanes()));
    const Conv2d& conv = geometry.conv;
    const double inside = share_inside(rows_of(geometry)) * share_inside(columns_of(geometry));
    // Relative to a 3x3 layer, which loads three vectors for each output.
    const double loads = outputs * real(conv.kernel.h * std::min(conv.stride.w, conv.kernel.w)) / 3;
    const bool leaves_l1 = conv.kernel.h * conv.x.w * channels.part * kFloatBytes > cpu::l1_bytes();
    // Prefetchers do worse on a part of each pixel.
    const bool has_gaps = conv.layout == Layout::nhwc && channels.count() > 1;
    return {
        outputs * (real(geometry.reduction()) * inside + 1) * costs.lanewise_multiply,
        real(items()) * costs.lanewise_call + (leaves_l1 ? outputs * costs.lanewise_l2_vector : 0) +
            (conv.layout == Layout::nchw ? (loads + outputs) * costs.lanewise_planar_vector : 0),
        cpu::fetch_cycles(image_bytes(geometry), image_bytes(geometry)) *
                (has_gaps ? costs.lanewise_gaps : 1) +
            cpu::fetch_cycles(
                input_bytes(geometry) *
                    std::max(real(conv.kernel.h) * inside / real(conv.stride.h) - 1, 0.0),
                real(std::min(geometry.window.reach().h, conv.x.h) * conv.x.w * channels.part *
                     kFloatBytes))};
  }

  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  Geometry geometry;
  x86::VectorType vectors;
  Partition channels;
};

class Lanewise final : public Executable {
 public:
  Lanewise(const LanewiseBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads) {
    const int64_t height = b_.geometry.y.extents.h;
    std::array<bool, kTallestKernel + 1> occurs{};
    for (int64_t row = 0; row < std::min(height, kLargestPad + 1); ++row) {
      occurs[tap_rows(row).count] = occurs[tap_rows(height - 1 - row).count] = true;
    }
    x86::Assembler a(b_.vectors);
    for (int64_t count = 0; count <= kTallestKernel; ++count) {
      for (int kind = 0; occurs[count] && kind < b_.channels.kinds(); ++kind) {
        functions_[count][kind] =
            emit_lanewise_row(a, row_of(count, b_.channels.size_of_kind(kind)));
      }
    }
    for (int kind = 0; finisher_ && kind < b_.channels.kinds(); ++kind)
      finisher_->emit(a, {{}, 1, b_.geometry.y.extents.w, b_.channels.size_of_kind(kind)});
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    Footprint footprint{code_.size(), finisher_ ? finisher_->sums().bytes(1) : 0, threads_};
    footprint.packed[kSecondFactor] = {
        .packed_bytes = ceil_div(b_.geometry.conv.k, b_.vectors.lanes()) * b_.vector_bytes(),
        .format = b_.packed_format()};
    return footprint;
  }

  void pack(std::size_t /*input*/, const std::byte* weights, std::byte* packed,
            void* /*stream*/) const override {
    const Geometry& geometry = b_.geometry;
    const int64_t lanes = b_.vectors.lanes();
    const int64_t group = geometry.group_inputs();
    const int64_t width = geometry.conv.kernel.w;
    for (int64_t k = 0; k < geometry.conv.k; ++k) {
      float* to = reinterpret_cast<float*>(packed + k / lanes * b_.vector_bytes()) + k % lanes;
      geometry.for_each_weight(k, [&](int64_t position, int64_t offset) {
        const int64_t tap = position / group;
        to[((tap / width * group + position % group) * width + tap % width) * lanes] =
            reinterpret_cast<const float*>(weights)[offset];
      });
    }
  }

  void run(const Call& call) const override {
    const Geometry& geometry = b_.geometry;
    const int64_t height = geometry.y.extents.h;
    const int64_t tap_row_bytes = b_.vector_bytes() / geometry.conv.kernel.h;
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* sums) {
      for (int64_t item = begin; item < end;) {
        const int64_t chunk = item / height % b_.channels.count();
        const int64_t n = item / height / b_.channels.count();
        const int64_t c = b_.channels.begin(chunk);
        const std::byte* x = call.x() + geometry.x.offset(n, c, 0, 0) * kFloatBytes;
        const std::byte* w = call.w() + c / b_.vectors.lanes() * b_.vector_bytes();
        const int64_t plane = geometry.y.offset(n, c, 0, 0);
        const int kind = b_.channels.kind(chunk);
        for (int64_t row = item % height; row < height && item < end; ++row, ++item) {
          const TapRows taps = tap_rows(row);
          const int64_t offset = (plane + row * geometry.y.strides.h) * kFloatBytes;
          code_.function_at<x86::LanewiseFunction>(functions_[taps.count][kind])(
              x + taps.image_row * geometry.x.strides.h * kFloatBytes,
              w + taps.first * tap_row_bytes, finisher_ ? sums : call.y() + offset,
              offset_by(call.bias(), c * kFloatBytes), offset_by(call.residual(), offset));
          if (finisher_)
            finisher_->run(code_, call,
                           {{n, c, row, 0}, 1, geometry.y.extents.w, b_.channels.size(chunk)},
                           sums);
        }
      }
    });
  }

 private:
  struct TapRows {
    int64_t first, count, image_row;
  };

  /// Those that fall inside the image.
  TapRows tap_rows(int64_t output_row) const {
    const x86::Range taps = rows_.taps_inside(output_row);
    if (taps.size() == 0) return {};
    return {taps.begin, taps.size(), rows_.pixel_of(output_row, taps.begin)};
  }

  x86::LanewiseRow row_of(int64_t tap_row_count, int64_t channels) const {
    const Geometry& geometry = b_.geometry;
    const Conv2d& conv = geometry.conv;
    return {.channels = channels,
            .group = static_cast<int>(geometry.group_inputs()),
            .columns = columns_of(geometry),
            .tap_rows = tap_row_count,
            .x = scanline_of(geometry.x),
            .y = finisher_ ? finisher_->sums().scanline : scanline_of(geometry.y),
            .x_tap_row_bytes = conv.dilation.h * geometry.x.strides.h * kFloatBytes,
            .w_vector_bytes = b_.vector_bytes(),
            .epilogue = kernels_epilogue(geometry),
            .fetched_rows = b_.looks_ahead() ? std::min(conv.stride.h, tap_row_count) : 0};
  }

  LanewiseBlocking b_;
  int threads_;
  x86::SlidingAxis rows_ = rows_of(b_.geometry);
  std::optional<cpu::Finisher> finisher_ = finisher_of(
      b_.geometry,
      cpu::Finisher::Sums::dense(b_.geometry.y.extents.w, b_.channels.size(0), b_.vectors));
  std::size_t functions_[kTallestKernel + 1][2] = {};
  x86::CodeBlock code_;
};

std::unique_ptr<Executable> LanewiseBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<Lanewise>(*this, threads, listings);
}

}  // namespace

void add_lanewise_plans(const Geometry& geometry, x86::Isa isa, Plans& plans) {
  const Conv2d& conv = geometry.conv;
  const int64_t group = geometry.group_inputs();
  if (conv.dtype != DType::f32 || conv.groups == 1 || group != geometry.group_outputs() ||
      8 % group != 0 || conv.kernel.h > kTallestKernel ||
      std::max(conv.pad.top, conv.pad.bottom) > kLargestPad ||
      std::max(conv.pad.left, conv.pad.right) > kLongestChain) {
    return;
  }
  const int64_t row_kinds = std::min(conv.kernel.h, conv.pad.top + conv.pad.bottom + 1);
  const int64_t pixels_written_out = conv.pad.left + conv.pad.right + 48;
  if (conv.kernel.w * group > kLongestChain) return;  // A chain ends only between tap rows.
  if (row_kinds * pixels_written_out * conv.kernel.w * group > kMostMultiplies) return;

  const x86::VectorType vectors(isa);
  // A chunk's rows stay in L1 for the output rows that share them, yet pay for a call. In nhwc it
  // takes two cache lines of a pixel at least.
  constexpr int64_t kRowFloats = 896;
  const int64_t unit = conv.layout == Layout::nhwc ? 32 : vectors.lanes();
  const int64_t chunk = std::max<int64_t>(kRowFloats / conv.x.w / unit, 1) * unit;
  plans.push_back(
      cpu::plan_of(LanewiseBlocking{geometry, vectors, {conv.k, std::min(chunk, conv.k)}}));
  const bool comes_from_afar = image_bytes(geometry) > real(cpu::l2_bytes());
  if (conv.layout == Layout::nhwc && chunk < conv.k && comes_from_afar) {
    plans.push_back(cpu::plan_of(LanewiseBlocking{geometry, vectors, {conv.k, conv.k}}));
  }
}

}  // namespace shapejit::conv2d
