#include "src/operations/conv2d/cpu/direct.hpp"

#include <algorithm>
#include <cstring>

#include "src/targets/cpu/depth_blocks.hpp"
#include "src/targets/cpu/streaming.hpp"
#include "templates/x86/matrix_copy.hpp"

namespace shapejit::conv2d {
namespace {

class Direct final : public Executable {
 public:
  Direct(const DirectBlocking& blocking, int threads, Listings* listings)
      : b_(blocking),
        threads_(threads),
        input_(b_.staged ? b_.patch_input() : b_.geometry.x),
        in_bytes_(size_of(b_.numerics.in)),
        out_bytes_(size_of(b_.numerics.out)),
        output_aligned_(b_.aligned(b_.geometry.group_outputs())) {
    x86::Assembler a(b_.vectors);
    products_.resize(std::max<int64_t>(b_.geometry.y.block, 2));
    for (int64_t bundle = 0; bundle < std::min<int64_t>(b_.bundles.count(), b_.geometry.y.block);
         ++bundle)
      emit_bundle(a, bundle);
    emit_bundle(a, b_.bundles.count() - 1);
    const Nchw strides = b_.geometry.weight_strides();
    for (int kind = 0; b_.numerics.is_float() && kind < b_.channels.kinds(); ++kind) {
      const cpu::Panels panels = b_.panels(b_.channels.size_of_kind(kind));
      pack_tap_[kind] = emit_copy(a, {b_.channels.size_of_kind(kind),
                                      b_.filters.total,
                                      {strides.c, strides.n},
                                      panels.view(),
                                      panels.width,
                                      panels.panel_bytes()});
    }
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    Footprint footprint{code_.size(),
                        staged_bytes_ + sums_of_block(b_.filters.count() - 1) + block_sums_bytes(),
                        threads_};
    footprint.packed[kSecondFactor] = {.packed_bytes = b_.bundles.count() * b_.bundle_bytes(),
                                       .format = b_.packed_format()};
    return footprint;
  }

  void pack(std::size_t /*input*/, const std::byte* weights, std::byte* packed,
            void* /*stream*/) const override {
    for (int64_t bundle = 0; bundle < b_.bundles.count(); ++bundle, packed += b_.bundle_bytes()) {
      const int64_t groups = b_.bundles.size(bundle);
      for (int64_t group = 0; group < groups; ++group) pack_group(weights, bundle, group, packed);
      const cpu::Panels panels = b_.panels(channels_in(bundle, 0));
      for (int64_t at = 0;
           !b_.numerics.is_float() && at < panels.bytes_for(groups * b_.geometry.group_outputs());
           at += panels.panel_bytes()) {
        panels.sum_columns(packed + at);
      }
    }
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      x86::Requantization scalars;
      b_.numerics.prepare(*call.quantization, scalars);
      const int64_t blocks = b_.filters.count();
      for (int64_t item = begin; item < end;) {
        Patch patch = locate(item / blocks);
        const int64_t first = item % blocks;
        const int64_t count = std::min(blocks - first, end - item);
        for (; patch.channels < depth_blocks_.count(); ++patch.channels) {
          const std::byte* input = fetch_input(call.x(), patch, scalars, scratch);
          for (int64_t block = first; block < first + count; ++block)
            multiply(call, patch, block, input, scalars,
                     scratch + staged_bytes_ + sums_of_block(block));
        }
        item += count;
      }
      if (b_.streamed) cpu::StreamedBlock::finish();
    });
  }

 private:
  struct Patch {
    int64_t n, scanlines, pixels, bundle;
    int64_t channels = 0;
  };
  /// By the kind of depth block, scanlines, pixels and filters.
  struct Products {
    bool emitted = false;
    std::size_t functions[cpu::DepthBlocks::kKinds][2][2][2] = {};
  };

  int64_t first_filter(int64_t bundle) const {
    return b_.bundles.begin(bundle) * b_.geometry.group_outputs();
  }

  int64_t block_sums_bytes() const {
    return finisher_ || b_.streamed ? sums_.bytes(b_.scanlines.part) : 0;
  }

  /// Each block of filters needs sums of its own only while it waits for more channels.
  int64_t sums_of_block(int64_t block) const {
    return depth_blocks_.count() > 1 ? block * block_sums_bytes() : 0;
  }

  int64_t filters_in(int64_t bundle, int64_t most) const {
    return std::min(most, b_.bundles.size(bundle) * b_.geometry.group_outputs());
  }

  /// Bundles differ in their code by where in a block they start, or by being a smaller last one.
  std::size_t kind_of(int64_t bundle) const {
    return output_aligned_ ? b_.bundles.kind(bundle) : first_filter(bundle) % b_.geometry.y.block;
  }

  void emit_bundle(x86::Assembler& a, int64_t bundle) {
    Products& products = products_[kind_of(bundle)];
    if (std::exchange(products.emitted, true)) return;
    for (const int64_t channels : depth_blocks_.examples()) {
      for (int kinds = 0; kinds < 8; ++kinds) {
        const int scanlines = kinds / 4;
        const int pixels = kinds / 2 % 2;
        const int filters = kinds % 2;
        if (scanlines >= b_.scanlines.kinds() || pixels >= b_.pixels.kinds() ||
            filters >= b_.filters.kinds())
          continue;
        products.functions[depth_blocks_.kind(channels)][scanlines][pixels][filters] =
            emit_micro_kernel(
                a, product(bundle, channels, b_.scanlines.size_of_kind(scanlines),
                           b_.pixels.size_of_kind(pixels), b_.filters.size_of_kind(filters)));
        if (finisher_) {
          finisher_->emit(a, {{.c = first_filter(bundle)},
                              1,
                              b_.pixels.size_of_kind(pixels),
                              filters_in(bundle, b_.filters.size_of_kind(filters))});
        }
      }
    }
  }

  int64_t channels_in(int64_t bundle, int64_t block) const {
    return std::min(b_.channels.size(block), b_.bundles.size(bundle) * b_.geometry.group_inputs());
  }

  x86::MicroKernel product(int64_t bundle, int64_t channels, int64_t scanlines, int64_t pixels,
                           int64_t filters) const {
    const Geometry& geometry = b_.geometry;
    const Conv2d& conv = geometry.conv;
    const cpu::Panels panels = b_.panels(channels_in(bundle, channels));
    const int64_t bytes = b_.numerics.operand_bytes();
    // A stride that is never taken may be too large to multiply.
    const auto times = [](int64_t count, int64_t step, int64_t stride) {
      return count > 1 ? step * stride : 0;
    };
    const Nchw& strides = input_.strides;
    const StagedAxis& rows = staging_.rows;
    const StagedAxis& columns = staging_.columns;
    const Size2d stride = b_.staged ? Size2d(rows.stride(), columns.stride()) : conv.stride;
    const Size2d dilation = b_.staged ? Size2d(rows.dilation(), columns.dilation()) : conv.dilation;
    x86::MatrixView y = scanline_of(geometry.y, out_bytes_);
    y.phase = first_filter(bundle) % y.block;
    y.padded = output_aligned_;
    const bool in_scratch = finisher_ || b_.streamed;
    return {.multiply = b_.numerics.multiply,
            .scanlines = scanlines,
            .rows = pixels,
            .columns = filters_in(bundle, filters),
            .steps = b_.steps(channels_in(bundle, channels)),
            .taps = {{conv.kernel.h, dilation.h * strides.h * bytes},
                     {conv.kernel.w, dilation.w * strides.w * bytes}},
            .border = b_.clipped ? std::optional(columns_of(geometry)) : std::nullopt,
            .a = {times(pixels, stride.w, strides.w), strides.c, input_.block, bytes},
            .a_scanline_bytes = times(scanlines, stride.h, strides.h) * bytes,
            .panel_vectors = b_.panel_vectors,
            .b = panels.view(),
            .b_panel_bytes = panels.panel_bytes(),
            .prefetch_b = b_.bundles.count() * b_.bundle_bytes() > cpu::l2_bytes() / 2,
            .c = in_scratch ? sums_.scanline : y,
            .c_scanline_bytes = in_scratch ? sums_.bytes(1) : geometry.y.strides.h * out_bytes_,
            .prefetch_c = !in_scratch && conv.layout == Layout::nhwc &&
                          geometry.y.span() * out_bytes_ > cpu::l2_bytes(),
            .epilogue = depth_blocks_.epilogue(channels, kernels_epilogue(geometry, b_.numerics))};
  }

  void pack_group(const std::byte* weights, int64_t bundle, int64_t group,
                  std::byte* packed) const {
    const Geometry& geometry = b_.geometry;
    const Nchw strides = geometry.weight_strides();
    const int64_t k = first_filter(bundle) + group * geometry.group_outputs();
    const int64_t taps = geometry.window.taps();
    for (int64_t piece = 0; piece < depth_blocks_.count() * taps; ++piece) {
      const int64_t block = piece / taps;
      const int64_t tap = piece % taps;
      const int64_t c = b_.channels.begin(block);
      const int64_t width = geometry.conv.kernel.w;
      const std::byte* from =
          weights + geometry.weight_offset(k, c, tap / width, tap % width) * in_bytes_;
      const cpu::Panels panels = b_.panels(channels_in(bundle, block));
      const int64_t step = tap * b_.steps(channels_in(bundle, block));
      if (b_.numerics.is_float()) {
        code_.function_at<x86::CopyFunction>(pack_tap_[b_.channels.kind(block)])(
            from, packed + b_.packed_bytes(c) + panels.offset_of_step(step));
      } else {
        panels.place_bytes(from, {geometry.group_inputs(), strides.c},
                           {geometry.group_outputs(), strides.n},
                           step * b_.numerics.depth() + group * geometry.group_inputs(),
                           group * geometry.group_outputs(), packed);
      }
    }
  }

  Patch locate(int64_t index) const {
    const auto take = [&](const Partition& partition) {
      return partition.part >= partition.total
                 ? 0
                 : std::exchange(index, index / partition.count()) % partition.count();
    };
    const int64_t bundle = take(b_.bundles);
    const int64_t pixels = take(b_.pixels);
    const int64_t scanlines = take(b_.scanlines);
    return {index, scanlines, pixels, bundle};
  }

  /// The top left of a patch's input, in the caller's image or staged with its border. If the
  /// plan is clipped, it is in the image's first row.
  const std::byte* fetch_input(const std::byte* images, const Patch& patch,
                               const x86::Requantization& scalars, std::byte* scratch) const {
    const Images& x = b_.geometry.x;
    const Window& window = b_.geometry.window;
    const int64_t top = b_.scanlines.begin(patch.scanlines) * window.stride.h - window.pad.top;
    const int64_t left = b_.pixels.begin(patch.pixels) * window.stride.w - window.pad.left;
    const int64_t first = b_.bundles.begin(patch.bundle) * b_.geometry.group_inputs() +
                          b_.channels.begin(patch.channels);
    if (b_.staged) {
      staging_.stage(images, {patch.n, first, top, left}, channels_in(patch.bundle, patch.channels),
                     scalars, scratch);
      return scratch;
    }
    return images + x.offset(patch.n, first, b_.clipped ? 0 : top, left) * in_bytes_;
  }

  void multiply(const Call& call, const Patch& patch, int64_t block, const std::byte* input,
                x86::Requantization& scalars, std::byte* sums) const {
    const int64_t k = first_filter(patch.bundle) + b_.filters.begin(block);
    const int64_t offset = b_.geometry.y.offset(patch.n, k, b_.scanlines.begin(patch.scanlines),
                                                b_.pixels.begin(patch.pixels)) *
                           out_bytes_;
    const cpu::Panels panels = b_.panels(b_.channels.size(patch.channels));
    const std::byte* filters = call.w() + patch.bundle * bundle_bytes_ +
                               patch.channels * channel_block_bytes_ +
                               panels.bytes_for(b_.filters.begin(block)) + panels.offset_of_step(0);
    scalars.w_scale = offset_by(call.w_scale(), k);
    const auto& functions =
        products_[kind_of(patch.bundle)].functions[depth_blocks_.kind(patch.channels)];
    auto* const product = code_.function_at<x86::MicroKernelFunction>(functions[b_.scanlines.kind(
        patch.scanlines)][b_.pixels.kind(patch.pixels)][b_.filters.kind(block)]);
    const int64_t scanlines = b_.scanlines.size(patch.scanlines);
    const Nchw& y = b_.geometry.y.strides;
    std::optional<cpu::StreamedBlock> streamed;
    if (b_.streamed) {
      const int64_t pixel_bytes = sums_.scanline.bytes_to(1, 0);
      streamed.emplace(
          call.y() + offset, cpu::StreamedBlock::Axis{scanlines, sums_.bytes(1), y.h * out_bytes_},
          cpu::StreamedBlock::Axis{b_.pixels.size(patch.pixels), pixel_bytes, y.w * out_bytes_},
          pixel_bytes);
    }
    const auto multiply_from = [&](int64_t scanline, const std::byte* x, const std::byte* w,
                                   const void* extra) {
      const int64_t own = offset + scanline * y.h * out_bytes_;
      product(x, w, finisher_ || streamed ? sums + sums_.bytes(scanline) : call.y() + own,
              offset_by(call.bias(), k * x86::kFloatBytes), offset_by(call.residual(), own), extra);
    };
    if (!b_.clipped) multiply_from(0, input, filters, &scalars);
    for (int64_t scanline = 0; b_.clipped && scanline < scanlines; ++scanline) {
      const int64_t row = b_.scanlines.begin(patch.scanlines) + scanline;
      const x86::Range taps = rows_.taps_inside(row);
      const int64_t top = taps.size() > 0 ? rows_.pixel_of(row, taps.begin) : 0;
      const int64_t skipped = panels.offset_of_step(panels.steps / rows_.taps * taps.begin);
      const x86::ClippedScanline own{taps.size(),
                                     scanline * panels.panel_bytes() / scanlines - skipped};
      multiply_from(scanline, input + top * input_.strides.h * in_bytes_, filters + skipped, &own);
    }
    if (streamed) streamed->store(sums);
    if (finisher_ && patch.channels == depth_blocks_.count() - 1) {
      finisher_->run(
          code_, call,
          {{patch.n, k, b_.scanlines.begin(patch.scanlines), b_.pixels.begin(patch.pixels)},
           b_.scanlines.size(patch.scanlines),
           b_.pixels.size(patch.pixels),
           filters_in(patch.bundle, b_.filters.size(block))},
          sums, &scalars);
    }
    if (!output_aligned_ && patch.bundle == b_.bundles.count() - 1 && block == 0)
      clear_padding(call.y(), patch);
  }

  /// The channels after the last, when the micro-kernel's vectors do not line up with the blocks.
  void clear_padding(std::byte* images, const Patch& patch) const {
    const Images& y = b_.geometry.y;
    const int64_t bytes = (round_up(y.extents.c, y.block) - y.extents.c) * out_bytes_;
    for (int64_t scanline = 0; bytes > 0 && scanline < b_.scanlines.size(patch.scanlines);
         ++scanline) {
      for (int64_t pixel = 0; pixel < b_.pixels.size(patch.pixels); ++pixel) {
        const int64_t offset =
            y.offset(patch.n, y.extents.c, b_.scanlines.begin(patch.scanlines) + scanline,
                     b_.pixels.begin(patch.pixels) + pixel);
        std::memset(images + offset * out_bytes_, 0, bytes);
      }
    }
  }

  DirectBlocking b_;
  int threads_;
  Images input_;  // What the micro-kernel reads: the caller's images or the staged patch.
  Staging staging_{b_.geometry.x, input_, b_.staged_rows(), b_.staged_columns(), b_.numerics};
  x86::SlidingAxis rows_ = rows_of(b_.geometry);
  int64_t in_bytes_, out_bytes_;
  bool output_aligned_;
  int64_t bundle_bytes_ = b_.bundle_bytes();
  int64_t channel_block_bytes_ = b_.packed_bytes(b_.channels.part);
  cpu::DepthBlocks depth_blocks_{b_.channels};
  int64_t staged_bytes_ =
      b_.staged ? round_up(input_.span() * b_.numerics.operand_bytes(), Team::kScratchAlignment)
                : 0;
  cpu::Finisher::Sums sums_ =
      b_.streamed ? cpu::Finisher::Sums{{b_.filters.total}, b_.pixels.part* b_.filters.total}
                  : cpu::Finisher::Sums::dense(b_.pixels.part, b_.filters.size(0), b_.vectors);
  std::optional<cpu::Finisher> finisher_ =
      finisher_of(b_.geometry, sums_, b_.numerics, output_aligned_);
  std::vector<Products> products_;
  std::size_t pack_tap_[2] = {};
  x86::CodeBlock code_;
};

}  // namespace

std::unique_ptr<Executable> DirectBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<Direct>(*this, threads, listings);
}

}  // namespace shapejit::conv2d
