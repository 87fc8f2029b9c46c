#include "src/operations/conv2d/cpu/row_winograd.hpp"

#include <algorithm>
#include <array>

#include "templates/x86/winograd_transforms.hpp"

namespace shapejit::conv2d {
namespace {

using x86::kFloatBytes;
using Segment = RowWinogradBlocking::Segment;

constexpr int kPositions = RowWinogradBlocking::kPositions;

/// With every so many of its pixels.
x86::MatrixView thinned(x86::MatrixView scanline, int64_t step) {
  scanline.row_stride *= step;
  return scanline;
}

class RowWinograd final : public Executable {
 public:
  RowWinograd(RowWinogradBlocking blocking, int threads, Listings* listings)
      : b_(std::move(blocking)), threads_(threads) {
    const x86::WinogradMatrices matrices(b_.outputs(), b_.taps);
    x86::Assembler a(b_.vectors);
    // The tiles that are further from both ends are all alike.
    const Conv2d& conv = b_.geometry.conv;
    const int64_t near = ceil_div(conv.kernel.w * conv.dilation.w, b_.span() * conv.stride.w) + 2;
    for (int64_t span = 0; span < std::min(near, b_.spans_of_a_row()); ++span) {
      emit_span(a, matrices, span * b_.span());
      emit_span(a, matrices, (b_.spans_of_a_row() - 1 - span) * b_.span());
    }
    emit_input_transform(a, matrices, {0, 0});
    for (int spans = 0; spans < b_.spans.kinds(); ++spans) {
      for (int filters = 0; filters < b_.filters.kinds(); ++filters) {
        products_[spans][filters] =
            emit_micro_kernel(a, product(b_.spans.size_of_kind(spans) * b_.output_step(),
                                         b_.filters.size_of_kind(filters)));
      }
    }
    emit_filter_transforms(a, matrices);
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    const int64_t sums_bytes = finisher_ ? finisher_->sums().bytes(1) : 0;
    Footprint footprint{code_.size(),
                        (b_.input_floats() + b_.product_floats()) * kFloatBytes + sums_bytes,
                        threads_};
    footprint.packed[kSecondFactor] = {.packed_bytes = b_.packed_floats() * kFloatBytes,
                                       .format = b_.packed_format()};
    return footprint;
  }

  void pack(std::size_t /*input*/, const std::byte* weights, std::byte* packed,
            void* /*stream*/) const override {
    auto* const all = reinterpret_cast<float*>(packed);
    std::fill_n(all, b_.packed_floats(), 0.0F);
    for (int64_t index = 0; index < b_.geometry.conv.groups * panels_.count(); ++index) {
      const int64_t group = index / panels_.count();
      const int64_t panel = index % panels_.count();
      const int64_t filter = panels_.begin(panel);
      pack_panel(weights, group * panels_.total + filter, panels_.kind(panel),
                 all + b_.packed_offset(group, filter / b_.filters.part, 0) +
                     filter % b_.filters.part * b_.steps);
    }
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      auto* inputs = reinterpret_cast<float*>(scratch);
      float* products = inputs + b_.input_floats();
      for (int64_t index = begin; index < end; ++index) {
        const int64_t blocks = b_.filters.count();
        const Item item{index / blocks / b_.geometry.conv.groups,
                        index / blocks % b_.geometry.conv.groups, index % blocks};
        if (index == begin || item.filter_block == 0) transform_input(item, call.x(), inputs);
        multiply(item, inputs, call, products);
        transform_output(item, products, call);
      }
    });
  }

 private:
  struct Item {
    int64_t span_block, group, filter_block;
  };
  /// The values of a tile that a segment reads, and the pixel of the first.
  struct Reading {
    x86::Range values;
    int64_t pixel;
  };

  Reading reading_of(int64_t output, const Segment& segment) const {
    const Conv2d& conv = b_.geometry.conv;
    const int64_t first =
        output * conv.stride.w - conv.pad.left + segment.first_tap * conv.dilation.w;
    const int most = b_.outputs() + segment.taps - 1;
    if (first >= 0 && first + (most - 1) * pixel_step_ < conv.x.w) return {{0, most}, first};
    const auto before = [&](int64_t pixel) {
      return static_cast<int>(
          std::min<int64_t>(ceil_div(std::max<int64_t>(pixel - first, 0), pixel_step_), most));
    };
    if (before(0) >= before(conv.x.w)) return {{0, 0}, 0};
    return {{before(0), before(conv.x.w)}, first + before(0) * pixel_step_};
  }

  /// Of the tile that starts there.
  int outputs_from(int64_t output) const {
    const int64_t left = b_.geometry.y.extents.w - output;
    return left >= span_ ? b_.outputs()
                         : static_cast<int>(ceil_div(std::max<int64_t>(left, 0), output_step_));
  }
  int64_t pixels_from(int64_t output) const {
    return std::min(span_, b_.geometry.y.extents.w - output);
  }

  void emit_input_transform(x86::Assembler& a, const x86::WinogradMatrices& matrices,
                            x86::Range values) {
    auto& function = input_transforms_[values.begin][values.end];
    if (function) return;
    function = emit_row_input_transform(
        a, matrices.input, values, b_.geometry.group_inputs(),
        {thinned(scanline_of(b_.geometry.x), pixel_step_), input_stride_, vector_stride_});
  }

  void emit_span(x86::Assembler& a, const x86::WinogradMatrices& matrices, int64_t first) {
    const x86::RowMemory memory{
        thinned(finisher_ ? finisher_->sums().scanline : scanline_of(b_.geometry.y), output_step_),
        product_stride_, vector_stride_};
    for (int64_t output = first; output < first + output_step_; ++output) {
      for (const Segment& segment : segments_)
        emit_input_transform(a, matrices, reading_of(output, segment).values);
      const int count = outputs_from(output);
      for (int kind = 0; kind < b_.filters.kinds(); ++kind) {
        const int64_t filters = b_.filters.size_of_kind(kind);
        if (finisher_) finisher_->emit(a, {{}, 1, pixels_from(first), filters});
        if (count == 0 || output_transforms_[count][kind]) continue;
        output_transforms_[count][kind] = emit_row_output_transform(
            a, matrices.output, count, filters, memory, kernels_epilogue(b_.geometry));
      }
    }
  }

  void emit_filter_transforms(x86::Assembler& a, const x86::WinogradMatrices& matrices) {
    const Nchw strides = b_.geometry.weight_strides();
    const x86::RowMemory memory{
        {strides.w * b_.tap_step(), strides.n}, b_.packed_offset(0, 0, 1), b_.vectors.lanes()};
    for (const Segment& segment : segments_) {
      for (int kind = 0; kind < panels_.kinds(); ++kind) {
        auto& function = filter_transforms_[segment.taps][kind];
        if (function) continue;
        function = emit_row_input_transform(a, matrices.filter, {0, segment.taps},
                                            panels_.size_of_kind(kind), memory);
      }
    }
  }

  x86::MicroKernel product(int64_t tiles, int64_t filters) const {
    const int64_t lanes = b_.vectors.lanes();
    const x86::MatrixView scratch{lanes, vector_stride_, lanes};
    return {.rows = tiles,
            .columns = round_up(filters, lanes),
            .steps = b_.steps,
            .a = scratch,
            .panel_vectors = b_.panel_vectors,
            .b = {b_.panel()},
            .b_panel_bytes = b_.panel() * b_.steps * kFloatBytes,
            .prefetch_b = true,
            .c = scratch};
  }

  void pack_panel(const std::byte* weights, int64_t first_filter, int kind, float* to) const {
    for (int64_t row = 0; row < b_.geometry.conv.kernel.h; ++row) {
      for (const Segment& segment : segments_) {
        auto* transform =
            code_.function_at<x86::InputTransform>(filter_transforms_[segment.taps][kind].value());
        for (int64_t c = 0; c < b_.geometry.group_inputs(); ++c) {
          const int64_t offset = b_.geometry.weight_offset(first_filter, c, row, segment.first_tap);
          transform(weights + offset * kFloatBytes, to + c * b_.panel());
        }
        to += b_.padded_inputs() * b_.panel();
      }
    }
  }

  /// The first output of its first span, in channel 0.
  Nchw first_corner_of(const Item& item) const {
    const int64_t first = b_.spans.begin(item.span_block);
    const int64_t row = first / b_.spans_of_a_row();
    const int64_t height = b_.geometry.y.extents.h;
    return {row / height, 0, row % height, first % b_.spans_of_a_row() * span_};
  }

  template <class Visit>
  void for_each_span(const Item& item, const Visit& visit) const {
    const Nchw& y = b_.geometry.y.extents;
    Nchw corner = first_corner_of(item);
    for (int64_t left = b_.spans.size(item.span_block); left > 0; --left) {
      visit(corner);
      corner.w += span_;
      if (corner.w < y.w) continue;
      corner.w = 0;
      if (++corner.h < y.h) continue;
      corner.h = 0;
      ++corner.n;
    }
  }

  void transform_input(const Item& item, const std::byte* x, float* inputs) const {
    const Conv2d& conv = b_.geometry.conv;
    const Nchw& strides = b_.geometry.x.strides;
    const int64_t segment_floats = b_.padded_inputs() * b_.tiles();
    x += item.group * b_.geometry.group_inputs() * strides.c * kFloatBytes;
    for_each_span(item, [&](const Nchw& corner) {
      for (int64_t output = corner.w; output < corner.w + output_step_; ++output) {
        float* to = std::exchange(inputs, inputs + b_.vectors.lanes());
        for (int64_t row = 0; row < conv.kernel.h; ++row) {
          const int64_t h = corner.h * conv.stride.h - conv.pad.top + row * conv.dilation.h;
          const bool is_inside = h >= 0 && h < conv.x.h;
          const int64_t scanline = is_inside ? corner.n * strides.n + h * strides.h : 0;
          for (const Segment& segment : segments_) {
            const auto [values, pixel] = is_inside ? reading_of(output, segment) : Reading{};
            code_.function_at<x86::InputTransform>(
                input_transforms_[values.begin][values.end].value())(
                x + (scanline + pixel * strides.w) * kFloatBytes, to);
            to += segment_floats;
          }
        }
      }
    });
  }

  /// The transforms are too short to hide the wait for memory. So each product first asks for its
  /// share of this block's output, and of the next block's input.
  void fetch_share(const Call& call, const Nchw& corner, int64_t share) const {
    const int64_t shares = b_.filters.count() * kPositions;
    const int64_t pixels = b_.spans.part * span_;
    const auto fetch = [&](const std::byte* images, const Nchw& strides, int64_t first,
                           int64_t count) {
      const int64_t bytes = ceil_div(count * strides.w * kFloatBytes, shares);
      const int64_t start =
          (corner.n * strides.n + first * strides.w) * kFloatBytes + share * bytes;
      for (int64_t at = start; images != nullptr && at < start + bytes; at += x86::kCacheLine)
        __builtin_prefetch(images + at, 0, 2);
    };
    const Conv2d& conv = b_.geometry.conv;
    const int64_t ahead = (conv.kernel.w - 1) * conv.dilation.w - conv.pad.left;
    fetch(call.x(), b_.geometry.x.strides, (corner.w + pixels) * conv.stride.w + ahead,
          pixels * conv.stride.w);
    fetch(call.y(), b_.geometry.y.strides, corner.w, pixels);
    fetch(call.residual(), b_.geometry.y.strides, corner.w, pixels);
    for (std::size_t i = 0; b_.geometry.formula && i < b_.geometry.formula->operands.size(); ++i) {
      if (b_.geometry.formula->operands[i].strides.w == b_.geometry.y.strides.w)
        fetch(call.formula_operand(i), b_.geometry.formula->operands[i].strides, corner.w, pixels);
    }
  }

  void multiply(const Item& item, const float* inputs, const Call& call, float* products) const {
    auto* product = code_.function_at<x86::MicroKernelFunction>(
        products_[b_.spans.kind(item.span_block)][b_.filters.kind(item.filter_block)]);
    const Nchw corner = first_corner_of(item);
    for (int position = 0; position < kPositions; ++position) {
      const int64_t share = item.filter_block * kPositions + position;
      if (b_.streams()) fetch_share(call, corner, share);
      product(inputs + position * input_stride_,
              call.w() + b_.packed_offset(item.group, item.filter_block, position) * kFloatBytes,
              products + position * product_stride_, nullptr, nullptr, nullptr);
    }
  }

  void transform_output(const Item& item, float* products, const Call& call) const {
    const int64_t k = item.group * b_.filters.total + b_.filters.begin(item.filter_block);
    const int kind = b_.filters.kind(item.filter_block);
    const std::byte* bias = offset_by(call.bias(), k * kFloatBytes);
    float* const sums = products + b_.product_floats();
    const Nchw& strides = b_.geometry.y.strides;
    for_each_span(item, [&](const Nchw& corner) {
      for (int64_t tile = 0; tile < output_step_; ++tile, products += b_.vectors.lanes()) {
        const int count = outputs_from(corner.w + tile);
        if (count == 0) continue;
        auto* transform =
            code_.function_at<x86::OutputTransform>(output_transforms_[count][kind].value());
        if (finisher_) {
          transform(products, sums + tile * finisher_->sums().scanline.row_stride, bias, nullptr);
          continue;
        }
        const int64_t offset = kFloatBytes * (corner.n * strides.n + k * strides.c +
                                              corner.h * strides.h + (corner.w + tile) * strides.w);
        transform(products, call.y() + offset, bias, offset_by(call.residual(), offset));
      }
      if (!finisher_) return;
      finisher_->run(code_, call,
                     {{corner.n, k, corner.h, corner.w},
                      1,
                      pixels_from(corner.w),
                      b_.filters.size(item.filter_block)},
                     sums);
    });
  }

  using Function = std::optional<std::size_t>;

  RowWinogradBlocking b_;
  int threads_;
  std::vector<Segment> segments_ = b_.segments();
  int64_t output_step_ = b_.output_step();
  int64_t span_ = b_.span();
  int64_t pixel_step_ = b_.tap_step() * b_.geometry.conv.dilation.w;
  int64_t vector_stride_ = b_.tiles() * b_.vectors.lanes();
  int64_t input_stride_ = b_.position_stride(b_.steps);
  int64_t product_stride_ = b_.position_stride(b_.filters.part);
  Partition panels_{b_.filters.total, b_.panel()};
  std::optional<cpu::Finisher> finisher_ =
      finisher_of(b_.geometry, cpu::Finisher::Sums::dense(span_, b_.filters.size(0), b_.vectors));
  Function input_transforms_[kPositions][kPositions + 1];  // By the values that exist.
  Function output_transforms_[kPositions][2];              // By the outputs, and the kind of block.
  Function filter_transforms_[kPositions][2];              // By the taps, and the kind of panel.
  std::size_t products_[2][2] = {};
  x86::CodeBlock code_;
};

}  // namespace

std::unique_ptr<Executable> RowWinogradBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<RowWinograd>(*this, threads, listings);
}

}  // namespace shapejit::conv2d
