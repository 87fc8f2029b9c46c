// Plans and drives templates/x86/planar_conv, whose lanes are full however few the filters are, and
// which reads and writes nchw with no transposition.
//
// A work item is a patch of one image's output, by a block of one group's filters or by a bundle of
// small groups. Its input is staged as Planes, a block of channels at a time.
#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "src/operations/conv2d/cpu/planes.hpp"
#include "src/targets/cpu/depth_blocks.hpp"
#include "templates/chains.hpp"
#include "templates/x86/planar_conv.hpp"

namespace shapejit::conv2d {
namespace {

using x86::kFloatBytes;

struct PlanarBlocking {
  static std::string algorithm() { return "planar"; }
  std::string packed_format() const {
    return geometry.packed_format(fmt::format("planar {}", strip));
  }
  std::string parameters() const {
    return fmt::format("patch={}x{} groups={} filters={} channels={}", scanlines.part, pixels.part,
                       bundles.part, filters.part, channels.part);
  }
  int64_t patches() const { return geometry.conv.x.n * scanlines.count() * pixels.count(); }
  int64_t items() const { return patches() * bundles.count() * filters.count(); }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  Planes planes() const { return {geometry, {scanlines.part, pixels.part}, vectors.lanes()}; }
  int64_t planes_bytes() const {
    return bundles.part * channels.part * planes().channel_stride() * kFloatBytes;
  }
  /// From one filter's sums to the next's, in floats.
  int64_t sums_pitch() const { return cpu::odd_multiple(planes().run(), 16); }
  int64_t sums_bytes() const { return bundles.part * filters.part * sums_pitch() * kFloatBytes; }
  int64_t strip_bytes() const { return geometry.reduction() * strip * kFloatBytes; }
  int64_t group_bytes() const { return ceil_div(filters.total, strip) * strip_bytes(); }

  Geometry geometry;
  x86::VectorType vectors;
  int strip;
  Partition bundles;   ///< Of the groups. With several to a part, the next two have one part.
  Partition filters;   ///< Of a group, in whole strips.
  Partition channels;  ///< Of a group.
  Partition scanlines{}, pixels{};
};

/// For each float.
double cycles_to_stage(int64_t stride, bool is_planar, int64_t channels) {
  const cpu::Costs& costs = cpu::costs();
  if (!is_planar)
    return costs.plane_transposed_float * (channels >= 4 ? 1 : 1.8) * (stride > 1 ? 1.4 : 1);
  return stride == 1 ? costs.plane_float : costs.plane_strided_float * (stride == 2 ? 1 : 4);
}

cpu::Cycles PlanarBlocking::estimate() const {
  const cpu::Costs& costs = cpu::costs();
  const Conv2d& conv = geometry.conv;
  const Planes staged = planes();
  const int64_t run = staged.run() / vectors.lanes();
  const int64_t tile = even_part(run, x86::PlanarProduct::tile_vectors(vectors.isa, strip));
  const double rows = real(filters.total) / real(ceil_div(filters.total, strip));
  // A load that crosses a cache line takes two.
  const double loads =
      real(tile) * (conv.kernel.w > 1 || staged.pitch() % 16 != 0 ? 1 + vectors.bytes / 64.0 : 1) +
      rows + 1;
  const double step = std::max({rows * real(tile) / 2, loads / 2, 4.0}) + costs.load_beside * loads;
  const double groups = real(patches() * conv.groups);
  const double tiles = groups * real(ceil_div(filters.total, strip)) * real(run) / real(tile);
  const double products = tiles * (real(geometry.reduction()) * step +
                                   real(channels.count()) * (rows * real(tile) + costs.tile));

  const bool is_planar = geometry.x.strides.w == 1;
  // With one block of channels, the next filters find their input staged.
  const int64_t stagings = channels.count() > 1 ? filters.count() : 1;
  const double per_input = cycles_to_stage(conv.stride.w, is_planar, bundles.part * channels.part);
  const double staged_channels = groups * real(stagings * channels.total);
  const double staging =
      staged_channels * (per_input * real(staged.staged()) +
                         (is_planar ? costs.planar_scanline : 2) * real(staged.scanlines())) +
      real(patches() * bundles.count() * stagings * channels.count() * (staged.phases() - 1)) *
          costs.planar_phase;
  const double outputs_in_rows = real(patches() * scanlines.part);
  const double finishing =
      outputs_in_rows * (real(bundles.count() * filters.count()) * costs.planar_call +
                         (geometry.y.strides.w == 1
                              ? real(conv.k) * costs.planar_output_vector *
                                    real(1 + ceil_div(pixels.part, vectors.lanes()))
                              : real(pixels.part * bundles.count() * filters.count()) * 4 *
                                    real(ceil_div(bundles.part * filters.part, vectors.lanes()))));
  const double weights = real(conv.groups * group_bytes());
  const double in_use = real(planes_bytes() + sums_bytes());
  const double outputs = output_bytes(geometry);
  const double run_bytes =
      real((pixels.count() == 1 ? scanlines.part : 1) * pixels.part * kFloatBytes);
  const double reading =
      cpu::fetch_cycles(real(stagings) * input_bytes(geometry), image_bytes(geometry)) *
      (is_planar ? cpu::scattering(run_bytes * real(conv.stride.w)) : 1.3);
  // Staging and finishing take turns with the arithmetic, so only a part of their waiting is
  // hidden.
  const double waiting =
      costs.planar_waiting * (reading + cpu::store_cycles(outputs, image_bytes(geometry),
                                                          is_planar ? run_bytes : outputs));
  const double blocks = real(items() * channels.count());
  const double spilled =
      in_use > real(cpu::l1_bytes()) ? blocks * in_use * costs.planar_spilled_byte : 0;
  return {products * costs.planar_product,
          staging + finishing + spilled + waiting +
              groups * real(filters.count() * channels.count()) * costs.planar_call,
          waiting + real(patches()) * cpu::fetch_cycles(weights, weights + in_use) +
              blocks * cpu::fetch_cycles(in_use, in_use)};
}

class Planar final : public Executable {
 public:
  Planar(const PlanarBlocking& blocking, int threads, Listings* listings)
      : b_(blocking),
        threads_(threads),
        planes_(b_.planes()),
        finisher_(b_.geometry.formula, b_.geometry.y, kF32.epilogue(b_.geometry.conv),
                  {{1, sums_pitch_}, planes_.pitch()}) {
    const Size2d kernel = b_.geometry.conv.kernel;
    for (int64_t step = 0; step < b_.channels.part * taps_; ++step) {
      const int64_t tap = planes_.offset_of_tap(step % taps_ / kernel.w, step % kernel.w);
      offsets_.push_back(
          static_cast<std::int32_t>((step / taps_ * planes_.channel_stride() + tap) * kFloatBytes));
    }
    const Nchw& y = b_.geometry.y.strides;
    // The run of sums must be much like one of y.
    const bool prefetches_y = y.w == 1 && (b_.pixels.count() == 1 || b_.scanlines.part == 1) &&
                              output_bytes(b_.geometry) > real(cpu::l2_bytes() / 2);
    x86::Assembler a(b_.vectors);
    for (int filters = 0; filters < b_.filters.kinds(); ++filters) {
      for (const int64_t block : depth_blocks_.examples()) {
        products_[filters][depth_blocks_.kind(block)] = emit_planar_product(
            a, {b_.filters.size_of_kind(filters), b_.strip, planes_.run() / b_.vectors.lanes(),
                b_.channels.size(block) * taps_, b_.strip_bytes(), sums_pitch_ * kFloatBytes,
                block > 0,
                prefetches_y && block == depth_blocks_.count() - 1 ? y.c * kFloatBytes : 0});
      }
      for (int bundle = 0; bundle < b_.bundles.kinds(); ++bundle) {
        for (int pixels = 0; pixels < b_.pixels.kinds(); ++pixels)
          finisher_.emit(a, {{},
                             1,
                             b_.pixels.size_of_kind(pixels),
                             b_.bundles.size_of_kind(bundle) * b_.filters.size_of_kind(filters)});
      }
    }
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    Footprint footprint{code_.size() + offsets_.size() * sizeof(std::int32_t),
                        planes_bytes_ + b_.sums_bytes(), threads_};
    footprint.packed[kSecondFactor] = {.packed_bytes = b_.geometry.conv.groups * b_.group_bytes(),
                                       .format = b_.packed_format()};
    return footprint;
  }

  /// As [group][strip][channel][tap][filter].
  void pack(std::size_t /*input*/, const std::byte* weights, std::byte* packed,
            void* /*stream*/) const override {
    for (int64_t k = 0; k < b_.geometry.conv.k; ++k) {
      const int64_t filter = k % b_.filters.total;
      float* const to = reinterpret_cast<float*>(packed + k / b_.filters.total * b_.group_bytes() +
                                                 filter / b_.strip * b_.strip_bytes()) +
                        filter % b_.strip;
      const int64_t channels = b_.channels.total;
      b_.geometry.for_each_weight(k, [&](int64_t position, int64_t offset) {
        to[(position % channels * taps_ + position / channels) * b_.strip] =
            reinterpret_cast<const float*>(weights)[offset];
      });
    }
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      Staged staged;
      for (int64_t item = begin; item < end; ++item) convolve(call, item, staged, scratch);
    });
  }

 private:
  /// What a thread's planes hold.
  struct Staged {
    std::optional<Size2d> border;
    int64_t patch = -1;
  };

  void convolve(const Call& call, int64_t item, Staged& staged, std::byte* scratch) const {
    const auto take = [&](const Partition& partition) {
      return std::exchange(item, item / partition.count()) % partition.count();
    };
    const bool is_planar = b_.geometry.x.strides.w == 1;
    const int64_t filters = take(b_.filters);
    const bool is_staged = std::exchange(staged.patch, item) == item && depth_blocks_.count() == 1;
    // The bundles of a pixel share its cache lines, unless each has planes of its own.
    int64_t bundle = is_planar ? 0 : take(b_.bundles);
    const int64_t pixels = take(b_.pixels);
    const int64_t scanlines = take(b_.scanlines);
    if (is_planar) bundle = take(b_.bundles);
    const int64_t first_group = b_.bundles.begin(bundle);
    const int64_t groups = b_.bundles.size(bundle);
    Nchw corner{item, 0, b_.scanlines.begin(scanlines), b_.pixels.begin(pixels)};
    const Size2d border = planes_.border_of({corner.h, corner.w});
    if (!staged.border || staged.border->h != border.h || staged.border->w != border.w)
      std::fill_n(scratch, planes_bytes_, std::byte());
    staged.border = border;
    const cpu::Finisher::Block output{
        {corner.n, first_group * b_.filters.total + b_.filters.begin(filters), corner.h, corner.w},
        b_.scanlines.size(scanlines),
        b_.pixels.size(pixels),
        groups * b_.filters.size(filters)};
    const Nchw& y_strides = b_.geometry.y.strides;
    const std::byte* const y =
        call.y() +
        b_.geometry.y.offset(corner.n, output.corner.c, corner.h, corner.w) * kFloatBytes;

    auto* const planes = reinterpret_cast<float*>(scratch);
    auto* const sums = reinterpret_cast<float*>(scratch + planes_bytes_);
    const std::byte* const weights = call.w() + first_group * group_bytes_ +
                                     b_.filters.begin(filters) / b_.strip * b_.strip_bytes();
    for (int64_t block = 0; block < depth_blocks_.count(); ++block) {
      const int64_t channels = b_.channels.size(block);
      corner.c = first_group * b_.channels.total + b_.channels.begin(block);
      if (!is_staged)
        planes_.stage(reinterpret_cast<const float*>(call.x()), corner, groups * channels, planes);
      auto* const multiply = code_.function_at<x86::PlanarFunction>(
          products_[b_.filters.kind(filters)][depth_blocks_.kind(block)]);
      for (int64_t group = 0; group < groups; ++group) {
        multiply(planes + group * channels * planes_.channel_stride(),
                 weights + group * group_bytes_ +
                     b_.channels.begin(block) * taps_ * b_.strip * kFloatBytes,
                 sums + group * b_.filters.total * sums_pitch_, offsets_.data(),
                 y + group * b_.filters.total * y_strides.c * kFloatBytes);
      }
    }
    finisher_.run(code_, call, output, sums);
  }

  PlanarBlocking b_;
  int threads_;
  Planes planes_;
  int64_t taps_ = b_.geometry.window.taps();
  int64_t planes_bytes_ = b_.planes_bytes();
  int64_t sums_pitch_ = b_.sums_pitch();
  int64_t group_bytes_ = b_.group_bytes();
  cpu::DepthBlocks depth_blocks_{b_.channels};
  cpu::Finisher finisher_;
  std::vector<std::int32_t> offsets_;
  std::size_t products_[2][cpu::DepthBlocks::kKinds] = {};  // By the kind of filters first.
  x86::CodeBlock code_;
};

std::unique_ptr<Executable> PlanarBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<Planar>(*this, threads, listings);
}

void add_patch_sizes(PlanarBlocking b, Plans& plans) {
  const Nchw& y = b.geometry.y.extents;
  const int64_t tile =
      int64_t{x86::PlanarProduct::tile_vectors(b.vectors.isa, b.strip)} * b.vectors.lanes();
  int64_t previous = 0;
  for (const int64_t outputs : {192, 768, 3072}) {
    const int64_t most = round_up(outputs, tile);
    // Each scanline of a patch stages the rows under its window, so a tall window wants several.
    const int64_t widest = b.geometry.conv.kernel.h > 1 && y.h > 1 ? most / 4 : most;
    b.pixels = {y.w, y.w <= widest ? y.w : round_up(even_part(y.w, widest), b.vectors.lanes())};
    b.scanlines = {y.h, even_part(y.h, std::max<int64_t>(most / b.pixels.part, 1))};
    const int64_t size = b.scanlines.part * b.pixels.part;
    if (size != std::exchange(previous, size) &&
        b.planes_bytes() + b.sums_bytes() <= cpu::kMostScratchBytes)
      plans.push_back(cpu::plan_of(b));
  }
}

}  // namespace

void add_planar_plans(const Geometry& given, x86::Isa isa, Plans& plans) {
  constexpr int64_t kMostSteps = 1 << 14;
  constexpr int64_t kFarthestTap = 1 << 16;
  const Geometry geometry = with_rows_joined(given);
  const Conv2d& conv = geometry.conv;
  const int64_t taps = geometry.window.taps();
  const int64_t filters = geometry.group_outputs();
  const int64_t channels = geometry.group_inputs();
  if (conv.dtype != DType::f32 || geometry.x.block > 1 ||
      geometry.reduction() > kLongestChain * kMostSteps || taps > kMostSteps ||
      std::max(geometry.window.reach().h, geometry.window.reach().w) > kFarthestTap)
    return;
  // With channels last and enough of them, the other algorithms have full lanes and stage less.
  if (conv.layout == Layout::nhwc && filters >= 32) return;

  const int strip = static_cast<int>(even_part(filters, 6));
  // A block's pixels stay in L1, and the blocks add up as one chain.
  const int64_t block = even_part(
      channels, std::max({kLongestChain / taps, conv.layout == Layout::nhwc ? 16 : int64_t{4},
                          ceil_div(channels, kLongestChain)}));
  const int64_t bundle =
      block < channels ? 1 : std::max<int64_t>(16 / std::max(channels, filters), 1);
  constexpr int64_t kMostFilters = 384;
  PlanarBlocking b{geometry,
                   x86::VectorType(isa),
                   strip,
                   {conv.groups, std::min(bundle, conv.groups)},
                   {filters, std::min(filters, round_up(even_part(filters, kMostFilters), strip))},
                   {channels, block}};
  // A few strips' sums stay in L1, and their stores make few enough streams.
  if (block == channels) b.filters.part = std::min<int64_t>(filters, int64_t{2} * strip);
  add_patch_sizes(b, plans);
}

}  // namespace shapejit::conv2d
