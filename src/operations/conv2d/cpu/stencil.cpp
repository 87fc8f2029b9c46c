// Plans and drives templates/x86/stencil. A work item is a band of rows of one output plane.
#include "templates/x86/stencil.hpp"

#include <map>

#include "src/operations/conv2d/cpu/algorithms.hpp"

namespace shapejit::conv2d {
namespace {

using x86::kFloatBytes;

struct StencilBlocking {
  static std::string algorithm() { return "stencil"; }
  std::string packed_format() const { return geometry.packed_format("stencil"); }
  std::string parameters() const {
    return fmt::format("rows={} lanes={}", bands.part, vectors.lanes());
  }
  int64_t planes() const { return geometry.conv.x.n * geometry.conv.k; }
  int64_t items() const { return planes() * bands.count(); }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  x86::Stencil stencil_of(int64_t band) const {
    return {.rows = rows_of(geometry).part(bands.begin(band), bands.size(band)),
            .columns = columns_of(geometry),
            .channels = geometry.group_inputs(),
            .x_row_bytes = geometry.x.strides.h * kFloatBytes,
            .x_channel_bytes = geometry.x.strides.c * kFloatBytes,
            .y_row_bytes =
                (geometry.formula ? geometry.y.extents.w : geometry.y.strides.h) * kFloatBytes,
            .looks_ahead = image_bytes(geometry) > real(cpu::l2_bytes() / 2),
            .epilogue = kernels_epilogue(geometry)};
  }

  Geometry geometry;
  x86::VectorType vectors;
  Partition bands;
};

cpu::Cycles StencilBlocking::estimate() const {
  const cpu::Costs& costs = cpu::costs();
  const x86::Stencil first = stencil_of(0);
  const x86::SlidingAxis rows = rows_of(geometry);
  const int64_t tall = first.tile_rows(vectors.isa);
  const double outputs =
      real(planes() * rows.outputs * ceil_div(first.columns.outputs, vectors.lanes()));
  const double tap_columns = outputs * real(first.channels * first.columns.taps);
  const double input_rows = real(std::min(
      {tall * rows.taps, rows.pixel_of(tall - 1, rows.taps - 1) + rows.pad + 1, rows.extent}));
  // A wide load most often crosses a cache line, and a stride takes a shuffle after each.
  const double loads =
      input_rows * real(2 * first.columns.stride - 1) * (1 + vectors.bytes / 64.0) / real(tall) +
      real(rows.taps) / real(tall * first.tile_vectors(vectors));
  const double multiplies = real(rows.taps) * share_inside(rows);
  const double inputs = input_bytes(geometry);
  const double reread_bytes = real(geometry.group_outputs() - 1) * inputs;
  // A group's input, which each of its filters reads.
  const double set_bytes = inputs / real(geometry.conv.x.n * geometry.conv.groups);
  return {tap_columns * (multiplies * costs.stencil_multiply + loads * costs.stencil_load) +
              outputs * costs.stencil_output_vector +
              (set_bytes > real(cpu::l1_bytes())
                   ? reread_bytes * costs.l2_byte +
                         outputs * real((first.channels - 1) * first.columns.stride * rows.stride) *
                             costs.stencil_plane
                   : 0),
          real(items()) * costs.stencil_call,
          costs.stencil_fetch * (cpu::fetch_cycles(image_bytes(geometry), image_bytes(geometry)) +
                                 cpu::fetch_cycles(reread_bytes, set_bytes))};
}

class Stencil final : public Executable {
 public:
  Stencil(const StencilBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads) {
    x86::Assembler a(b_.vectors);
    for (int64_t band = 0; band < b_.bands.count();
         band = std::max(band + 1, inner_.contains(band) ? inner_.end : 0))
      functions_[band] = emit_stencil(a, b_.stencil_of(band));
    if (finisher_) finisher_->emit(a, {{}, 1, b_.geometry.y.extents.w, 1});
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    Footprint footprint{code_.size(), finisher_ ? finisher_->sums().bytes(b_.bands.part) : 0,
                        threads_};
    footprint.packed[kSecondFactor] = {.packed_bytes = b_.geometry.conv.k * filter_bytes_,
                                       .format = b_.packed_format()};
    return footprint;
  }

  void pack(std::size_t /*input*/, const std::byte* weights, std::byte* packed,
            void* /*stream*/) const override {
    const Size2d kernel = b_.geometry.conv.kernel;
    const int64_t channels = b_.geometry.group_inputs();
    for (int64_t k = 0; k < b_.geometry.conv.k; ++k) {
      auto* const to = reinterpret_cast<float*>(packed + k * filter_bytes_);
      b_.geometry.for_each_weight(k, [&](int64_t position, int64_t offset) {
        const int64_t tap = position / channels;
        to[(position % channels * kernel.w + tap % kernel.w) * kernel.h + tap / kernel.w] =
            reinterpret_cast<const float*>(weights)[offset];
      });
    }
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* sums) {
      const int64_t bands = b_.bands.count();
      const int64_t filters = b_.geometry.group_outputs();
      const int64_t groups = b_.geometry.conv.groups;
      // Only the first item is found by dividing, which takes longer than a small plane does.
      Item item{begin / filters / bands / groups, begin / filters / bands % groups,
                begin / filters % bands, begin % filters};
      const auto wraps = [](int64_t& index, int64_t count) {
        if (++index == count) index = 0;
        return index == 0;
      };
      for (int64_t left = end - begin; left > 0; --left) {
        convolve(call, item, sums);
        if (wraps(item.filter, filters) && wraps(item.band, bands) && wraps(item.group, groups))
          ++item.n;
      }
    });
  }

 private:
  struct Item {
    int64_t n, group, band, filter;
  };

  void convolve(const Call& call, const Item& item, std::byte* sums) const {
    const Nchw& x = b_.geometry.x.strides;
    const Nchw& y = b_.geometry.y.strides;
    const int64_t coded_band = inner_.contains(item.band) ? inner_.begin : item.band;
    const int64_t top = b_.bands.begin(item.band - coded_band) * b_.geometry.conv.stride.h;
    const int64_t k = item.group * group_outputs_ + item.filter;
    const int64_t row = b_.bands.begin(item.band);
    const int64_t offset = (item.n * y.n + k * y.c + row * y.h) * kFloatBytes;
    code_.function_at<x86::StencilFunction>(functions_.find(coded_band)->second)(
        call.x() + (item.n * x.n + item.group * group_inputs_ * x.c + top * x.h) * kFloatBytes,
        call.w() + k * filter_bytes_, finisher_ ? sums : call.y() + offset,
        offset_by(call.bias(), k * kFloatBytes), offset_by(call.residual(), offset));
    if (finisher_) {
      finisher_->run(code_, call,
                     {{item.n, k, row, 0}, b_.bands.size(item.band), b_.geometry.y.extents.w, 1},
                     sums);
    }
  }

  x86::Range inner_bands() const {
    const x86::Range rows = rows_of(b_.geometry).interior();
    return {ceil_div(rows.begin, b_.bands.part), rows.end / b_.bands.part};
  }

  StencilBlocking b_;
  int threads_;
  int64_t group_inputs_ = b_.geometry.group_inputs();
  int64_t group_outputs_ = b_.geometry.group_outputs();
  int64_t filter_bytes_ = b_.geometry.reduction() * kFloatBytes;
  x86::Range inner_ = inner_bands();  // They have no padding, and share the first one's code.
  std::optional<cpu::Finisher> finisher_ =
      finisher_of(b_.geometry, {{1, b_.geometry.y.extents.w}, b_.geometry.y.extents.w});
  std::map<int64_t, std::size_t> functions_;  // By the band.
  x86::CodeBlock code_;
};

std::unique_ptr<Executable> StencilBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<Stencil>(*this, threads, listings);
}

/// Tiles at a border are written out, with every tap.
bool has_small_code(const StencilBlocking& b) {
  constexpr double kMostMultiplies = 60'000;
  const x86::Stencil stencil = b.stencil_of(0);
  const int64_t tall = stencil.tile_rows(b.vectors.isa);
  const int64_t wide = stencil.tile_vectors(b.vectors);
  return real(rows_of(b.geometry).written_tiles(tall) * tall) *
             real(stencil.columns.written_tiles(wide * b.vectors.lanes()) * wide) *
             real(b.geometry.window.taps()) <=
         kMostMultiplies;
}

}  // namespace

void add_stencil_plans(const Geometry& given, x86::Isa isa, Plans& plans) {
  constexpr int64_t kTallestKernel = 32;
  constexpr int64_t kWidestImage = 1 << 20;
  const Geometry geometry = with_rows_joined(given);
  const Conv2d& conv = geometry.conv;
  const Nchw& y = geometry.y.extents;
  // Each filter reads its input anew, where the other algorithms share it.
  const bool has_few_uses = geometry.group_outputs() <= 3 || geometry.group_inputs() == 1;
  if (conv.dtype != DType::f32 || geometry.x.block > 1 || geometry.x.strides.w != 1 ||
      geometry.y.strides.w != 1 || 4 % conv.stride.w != 0 || !has_few_uses ||
      !has_modest_padding(geometry) || conv.kernel.h > kTallestKernel || y.w > kWidestImage)
    return;
  x86::VectorType vectors(isa);
  if (y.w * kFloatBytes <= 32) vectors.bytes = 32;
  // Threads need several items. A band's sums, or the input of its other filters, stay in cache.
  constexpr int64_t kEnoughItems = 8;
  constexpr int64_t kCachedOutputs = 16 << 10;
  const int64_t tile = x86::Stencil::most_sums(isa);
  const int64_t cached_rows = std::max<int64_t>(kCachedOutputs / y.w, 1);
  int64_t most_rows = ceil_div(y.h, ceil_div(kEnoughItems, y.c));
  if (geometry.formula || geometry.group_outputs() > 1)
    most_rows = std::min(most_rows, cached_rows);
  const bool is_too_wide = geometry.formula && cached_rows < 2 * tile;
  const StencilBlocking b{geometry, vectors,
                          is_too_wide ? cpu::cut(y.h, cached_rows, 1)
                                      : cpu::cut(y.h, std::max(most_rows, 2 * tile), tile)};
  if (has_small_code(b)) plans.push_back(cpu::plan_of(b));
}

}  // namespace shapejit::conv2d
