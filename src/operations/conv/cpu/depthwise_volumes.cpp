// A depthwise layer over volumes with channels last, which writes each output once. A work item is
// one slice of a band of rows, so the inputs that the next slice shares with it are still in L2.
#include <algorithm>
#include <map>
#include <set>

#include "src/operations/conv/calls.hpp"
#include "src/operations/conv/cpu/sublayers.hpp"
#include "src/operations/conv/planners.hpp"
#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "templates/x86/lanewise_conv.hpp"

namespace shapejit::conv {
namespace {

using x86::kFloatBytes;

struct VolumeBlocking {
  static std::string algorithm() { return "lanewise"; }
  static std::string parameters() { return "volumes"; }
  std::string packed_format() const {
    return fmt::format("lanewise volumes {} {}", vectors.lanes(), geometry.weights_name());
  }
  int64_t items() const { return geometry.out.n * rows.count() * geometry.out.size[kDepth]; }
  int64_t taps() const { return product_of(geometry.kernel()); }
  double bytes() const {
    return real(geometry.in.elements() + geometry.out.elements()) * kFloatBytes;
  }
  cpu::Cycles estimate() const {
    const double outputs = real(geometry.out.elements()) / vectors.lanes();
    return {outputs * real(taps() + 1) * cpu::costs().lanewise_multiply,
            real(items() * rows.part) * cpu::costs().lanewise_call,
            cpu::fetch_cycles(bytes(), bytes())};
  }
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  Geometry geometry;
  x86::VectorType vectors;
  cpu::Partition rows;
};

class DepthwiseVolumes final : public Executable {
 public:
  DepthwiseVolumes(const VolumeBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads) {
    x86::Assembler a(b_.vectors);
    for (const int64_t slices : counts_of_taps(kDepth)) {
      for (const int64_t rows : counts_of_taps(kHeight))
        functions_[{slices, rows}] = emit_lanewise_row(a, row_of(slices, rows));
    }
    if (finisher_) finisher_->emit(a, {{}, 1, g_.out.size[kWidth], g_.out.c});
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    Footprint footprint{code_.size(), finisher_ ? finisher_->sums().bytes(1) : 0, threads_};
    footprint.packed[kSecondFactor] = {
        .packed_bytes = ceil_div(g_.out.c, b_.vectors.lanes()) * b_.taps() * b_.vectors.bytes,
        .format = b_.packed_format()};
    return footprint;
  }

  void pack(std::size_t /*input*/, const std::byte* source, std::byte* packed,
            void* /*stream*/) const override {
    const auto* const weights = reinterpret_cast<const float*>(source) + g_.filters.origin;
    const int64_t lanes = b_.vectors.lanes();
    for (int64_t c = 0; c < g_.out.c; ++c) {
      for (int64_t tap = 0; tap < b_.taps(); ++tap) {
        reinterpret_cast<float*>(packed)[(c / lanes * b_.taps() + tap) * lanes + c % lanes] =
            weights[c * b_.taps() + (g_.conv.flip ? -tap : tap)];
      }
    }
  }

  void run(const Call& call) const override {
    const int64_t slices = g_.out.size[kDepth];
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* sums) {
      for (int64_t item = begin; item < end; ++item) {
        const Call sample = moved(call, g_, item / slices / b_.rows.count(), {}, {});
        const int64_t band = item / slices % b_.rows.count();
        for (int64_t row = 0; row < b_.rows.size(band); ++row)
          run_row(sample, item % slices, b_.rows.begin(band) + row, sums);
      }
    });
  }

 private:
  x86::SlidingAxis along(SpatialAxis axis) const {
    const Slide& slide = g_.window[axis];
    return {g_.out.size[axis], slide.taps,   slide.stride,
            slide.dilation,    slide.before, g_.in.size[axis]};
  }

  /// How many of them lie inside x, for the outputs along an axis.
  std::set<int64_t> counts_of_taps(SpatialAxis axis) const {
    std::set<int64_t> counts;
    for (int64_t output = 0; output < g_.out.size[axis]; ++output)
      counts.insert(along(axis).taps_inside(output).size());
    return counts;
  }

  x86::LanewiseRow row_of(int64_t slices, int64_t rows) const {
    const auto tap_bytes = [&](SpatialAxis axis) {
      return g_.window[axis].dilation * g_.in.strides.along[axis] * kFloatBytes;
    };
    const x86::MatrixView x{g_.in.strides.along[kWidth]};
    const x86::MatrixView y{g_.out.strides.along[kWidth]};
    const bool looks_ahead = x.row_stride == g_.in.c && y.row_stride == g_.in.c &&
                             b_.bytes() > cpu::costs().l3_megabytes * (1 << 20);
    return {.channels = g_.out.c,
            .group = 1,
            .columns = along(kWidth),
            .tap_rows = slices > 0 ? rows : 0,
            .x = x,
            .y = finisher_ ? finisher_->sums().scanline : y,
            .x_tap_row_bytes = tap_bytes(kHeight),
            .w_vector_bytes = b_.taps() * b_.vectors.bytes,
            .epilogue = finisher_ ? cpu::Finisher::kernels_part(epilogue_) : epilogue_,
            .fetched_rows = looks_ahead ? std::min(g_.window[kHeight].stride, rows) : 0,
            .tap_slices = {std::max<int64_t>(slices, 1), tap_bytes(kDepth),
                           b_.taps() / g_.window[kDepth].taps * b_.vectors.bytes}};
  }

  std::optional<cpu::Finisher> finisher() const {
    if (!g_.formula) return std::nullopt;
    return finisher_of_slices(
        g_, cpu::Finisher::rest_of(epilogue_),
        cpu::Finisher::Sums::dense(g_.out.size[kWidth], g_.out.c, b_.vectors));
  }

  void run_row(const Call& call, int64_t slice, int64_t row, std::byte* sums) const {
    const x86::Range deep = along(kDepth).taps_inside(slice);
    const x86::Range down = along(kHeight).taps_inside(row);
    const int64_t x = g_.in.strides.offset(
        {along(kDepth).pixel_of(slice, deep.begin), along(kHeight).pixel_of(row, down.begin), 0});
    const int64_t tap =
        (deep.begin * g_.window[kHeight].taps + down.begin) * g_.window[kWidth].taps;
    const int64_t y = g_.out.strides.offset({slice, row, 0}) * kFloatBytes;
    code_.function_at<x86::LanewiseFunction>(functions_.at({deep.size(), down.size()}))(
        call.x() + x * kFloatBytes, call.w() + tap * b_.vectors.bytes,
        finisher_ ? sums : call.y() + y, call.bias(), offset_by(call.residual(), y));
    if (finisher_)
      finisher_->run(code_, call, {{slice, 0, row, 0}, 1, g_.out.size[kWidth], g_.out.c}, sums);
  }

  VolumeBlocking b_;
  const Geometry& g_ = b_.geometry;
  int threads_;
  x86::Epilogue epilogue_ = conv2d::kF32.epilogue(g_.conv);
  std::optional<cpu::Finisher> finisher_ = finisher();
  std::map<std::pair<int64_t, int64_t>, std::size_t> functions_;  // By slices and rows of taps.
  x86::CodeBlock code_;
};

std::unique_ptr<Executable> VolumeBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<DepthwiseVolumes>(*this, threads, listings);
}

}  // namespace

std::unique_ptr<Plan> plan_depthwise_volumes(const Geometry& geometry, x86::Isa isa) {
  // Each kind of border has its own code.
  const auto is_modest = [](const Slide& slide) {
    return std::max({slide.taps, slide.stride, slide.dilation, slide.before, slide.after}) <= 7;
  };
  const Volumes& x = geometry.in;
  if (geometry.scatters() || geometry.window[kDepth].taps == 1 || x.c == 1 ||
      geometry.conv.groups != x.c || geometry.out.c != x.c || x.strides.c != 1 ||
      geometry.out.strides.c != 1 || !std::ranges::all_of(geometry.window, is_modest) ||
      (geometry.conv.algo != ConvAlgo::automatic && geometry.conv.algo != ConvAlgo::direct))
    return nullptr;
  const int64_t row_bytes = (geometry.window[kDepth].taps * geometry.window[kHeight].stride + 1) *
                            x.size[kWidth] * x.c * kFloatBytes;
  const int64_t rows = std::max<int64_t>(cpu::l2_bytes() / 2 / row_bytes, 4);
  return cpu::plan_of(VolumeBlocking{geometry, x86::VectorType(isa),
                                     cpu::cut(geometry.out.size[kHeight], rows, 1)});
}

}  // namespace shapejit::conv
