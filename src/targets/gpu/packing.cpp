#include "src/targets/gpu/packing.hpp"

#include <bit>
#include <cmath>
#include <cstring>

namespace shapejit::gpu {
namespace {

/// The bytes that the parts of a view lie in.
Packing source_of(const View& view, int64_t samples, int64_t groups) {
  int64_t lowest = view.origin;
  int64_t highest = view.origin;
  for (const Axis& axis :
       {Axis{samples, view.sample_stride}, Axis{groups, view.group_stride},
        Axis{view.extents.n, view.strides.n}, Axis{view.extents.c, view.strides.c},
        Axis{view.extents.h, view.strides.h}, Axis{view.extents.w, view.strides.w}}) {
    (axis.stride < 0 ? lowest : highest) += (axis.extent - 1) * axis.stride;
  }
  return {.source_bytes = (highest - lowest + 1) * view.element_bytes,
          .source_origin = -lowest * view.element_bytes};
}

/// To nearest, as the kernels round the other operand.
std::uint32_t rounded_to_tf32(std::uint32_t bits) {
  constexpr std::uint32_t kQuietNan = 0x7FC00000;
  return std::isnan(std::bit_cast<float>(bits)) ? kQuietNan : (bits + 0x1000) & ~0x1FFFU;
}

template <class Bits>
void pack_filter(const View& b, const WeightOrder& order, const Filter& filter,
                 const std::byte* source, std::byte* packed) {
  const auto* weights = reinterpret_cast<const Bits*>(source) + b.origin +
                        filter.sample * b.sample_stride + filter.group * b.group_stride +
                        filter.column * b.strides.n;
  std::int32_t sum = 0;
  for (int64_t tap = 0; tap < b.window.taps(); ++tap) {
    const Bits* channels =
        weights + tap / b.extents.w * b.strides.h + tap % b.extents.w * b.strides.w;
    for (int64_t c = 0; c < b.extents.c; ++c) {
      Bits weight = channels[c * b.strides.c];
      if constexpr (sizeof(Bits) == 1) sum += weight;
      if constexpr (sizeof(Bits) == 4)
        weight = order.rounds_to_tf32 ? rounded_to_tf32(weight) : weight;
      std::memcpy(packed + order.place(filter, tap, c), &weight, sizeof(weight));
    }
  }
  if (order.place_of_sum) std::memcpy(packed + order.place_of_sum(filter), &sum, sizeof(sum));
}

int64_t distinct_samples(const View& view, const Product& product) {
  return view.sample_stride != 0 ? product.samples : 1;
}

}  // namespace

Packer packer_of_b(const Product& product, WeightOrder order) {
  if (product.packed_b.empty()) return {};
  const int64_t samples = distinct_samples(product.b, product);
  Packing packing = source_of(product.b, samples, product.groups);
  packing.packed_bytes = order.bytes;
  packing.format = fmt::format("{} {} bytes={} tf32={}", product.packed_b, order.name, order.bytes,
                               order.rounds_to_tf32);
  return {packing, [b = product.b, order = std::move(order), samples, groups = product.groups](
                       const std::byte* source, std::byte* packed) {
            const auto pack = b.element_bytes == 1   ? pack_filter<std::int8_t>
                              : b.element_bytes == 2 ? pack_filter<std::uint16_t>
                                                     : pack_filter<std::uint32_t>;
            for (int64_t part = 0; part < samples * groups; ++part) {
              for (int64_t column = 0; column < b.rows(); ++column) {
                pack(b, order, {part / groups, part % groups, column}, source, packed);
              }
            }
          }};
}

Packer packer_of_a(const Product& product) {
  if (!product.source_of_a) return {};
  const View& from = *product.source_of_a;
  const int64_t samples = distinct_samples(from, product);
  const int64_t row_bytes = product.a.extents.c * from.element_bytes;
  Packing packing = source_of(from, samples, 1);
  packing.packed_bytes = samples * from.rows() * row_bytes;
  packing.format = fmt::format("rows {} {}x{}x{}", to_text(product.arithmetic.in), samples,
                               from.rows(), from.extents.c);
  return {packing, [=](const std::byte* source, std::byte* packed) {
            const int64_t size = from.element_bytes;
            for (int64_t row = 0; row < samples * from.rows(); ++row) {
              const int64_t first =
                  row / from.rows() * from.sample_stride + row % from.rows() * from.strides.n;
              for (int64_t c = 0; c < from.extents.c; ++c) {
                std::memcpy(packed + row * row_bytes + c * size,
                            source + (first + c * from.strides.c) * size, size);
              }
            }
          }};
}

PackedLines::PackedLines(const Product& product, int64_t tap_depth)
    : arithmetic_(product.arithmetic),
      tap_depth_(tap_depth),
      taps_(product.a.window.taps()),
      steps_(product.steps(tap_depth)),
      lines_(round_up(product.y.extents.c, 32)),
      samples_(distinct_samples(product.b, product)),
      groups_(product.groups),
      part_bytes_(product.packed_b.empty()
                      ? 0
                      : lines_ * (steps_ * kLineBytes + (arithmetic_.is_quantized() ? 4 : 0))) {}

int64_t PackedLines::bytes() const {
  // A tile reads on past its step's last line, for columns that it then drops.
  constexpr int64_t kWidestTile = 256;
  return part_bytes_ == 0 ? 0 : samples_ * groups_ * part_bytes_ + kWidestTile * kLineBytes;
}

int64_t PackedLines::start_of(const Filter& filter) const {
  return (filter.sample * groups_ + filter.group) * part_bytes_;
}

int64_t PackedLines::place(const Filter& filter, int64_t position) const {
  const int64_t byte = position * arithmetic_.element_bytes();
  const int64_t column = filter.column;
  const bool transposed = arithmetic_.is_strict_f32();
  const int64_t line =
      column / 32 * 32 +
      (transposed ? position % 32 : column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2);
  const int64_t along = transposed ? column % 32 * 4 : byte % kLineBytes;
  return start_of(filter) + (byte / kLineBytes * lines_ + line) * kLineBytes +
         (along ^ (line % 8 * 16));
}

WeightOrder PackedLines::order() const {
  WeightOrder order{
      .name = fmt::format("lines tap_depth={}", taps_ > 1 ? tap_depth_ : 0),
      .bytes = bytes(),
      .place = [*this](const Filter& filter, int64_t tap,
                       int64_t channel) { return place(filter, tap * tap_depth_ + channel); },
      .rounds_to_tf32 = arithmetic_.tf32};
  if (arithmetic_.is_quantized()) {
    order.place_of_sum = [*this](const Filter& filter) {
      return start_of(filter) + steps_ * lines_ * kLineBytes + 4 * filter.column;
    };
  }
  return order;
}

void PackedLines::specialize(cuda::Prelude& prelude) const {
  const int64_t part = part_bytes_ / arithmetic_.element_bytes();
  prelude.count("kSteps", steps_)
      .index("kPackedLines", lines_)
      .index("kPackedGroupStride", part)
      .index("kPackedSampleStride", samples_ > 1 ? groups_ * part : 0);
}

}  // namespace shapejit::gpu
