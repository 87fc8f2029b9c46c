#include "src/targets/gpu/packing.hpp"

#include "src/targets/gpu/templates.hpp"

namespace shapejit::gpu {
namespace {

int64_t distinct_samples(const View& view, const Product& product) {
  return view.sample_stride != 0 ? product.samples : 1;
}

/// The bytes that the parts of a view lie in.
Packing span_of(const View& view, int64_t samples, int64_t groups) {
  int64_t lowest = view.origin;
  int64_t highest = view.origin;
  for (const Axis& axis :
       {Axis{samples, view.sample_stride}, Axis{groups, view.group_stride},
        Axis{std::min(view.extents.n, view.runs.extent), view.strides.n},
        Axis{ceil_div(view.extents.n, view.runs.extent), view.runs.stride},
        Axis{view.extents.c, view.strides.c}, Axis{view.extents.h, view.strides.h},
        Axis{view.extents.w, view.strides.w}, Axis{view.depth.extent, view.depth.stride}}) {
    (axis.stride < 0 ? lowest : highest) += (axis.extent - 1) * axis.stride;
  }
  return {.source_bytes = (highest - lowest + 1) * view.element_bytes,
          .source_origin = -lowest * view.element_bytes};
}

}  // namespace

Packer::Packer(const Product& product, const View& view, const Order& how, const Extents& extents,
               std::string format, int64_t bytes, int64_t groups)
    : order(how) {
  // Enough for a thread to spread the cost of finding its filter, and a multiple of any run.
  constexpr int64_t kBlockBytes = 1024;
  if (groups == 0) groups = product.groups;
  const int64_t samples = distinct_samples(view, product);
  const bool has_sums =
      product.arithmetic.is_quantized() && std::visit([](auto one) { return one.kHasSums; }, how);
  // Only tensor cores take tf32, and A is rounded as it is loaded.
  const bool rounds =
      product.arithmetic.tf32 && (std::holds_alternative<layout::LineOrder>(how) ||
                                  std::holds_alternative<layout::FragmentOrder>(how));
  packing = span_of(view, samples, groups);
  packing.packed_bytes = bytes;
  packing.format = fmt::format("{} bytes={} tf32={}", std::move(format), bytes, rounds);
  source = {.origin = view.origin,
            .sample_stride = view.sample_stride,
            .group_stride = view.group_stride,
            .filter_stride = view.strides.n,
            .channel_stride = view.strides.c,
            .row_stride = view.strides.h,
            .column_stride = view.strides.w,
            .plane_stride = view.depth.stride,
            .run_stride = view.runs.stride,
            .groups = groups,
            .filters = view.rows(),
            .starts_h = static_cast<unsigned>(view.grid().h),
            .starts_w = static_cast<unsigned>(view.grid().w),
            .filter_run = static_cast<unsigned>(view.runs.extent),
            .kernel_d = static_cast<unsigned>(view.depth.taps),
            .kernel_h = static_cast<unsigned>(view.window.kernel.h),
            .kernel_w = static_cast<unsigned>(view.window.kernel.w),
            .channels = static_cast<unsigned>(view.extents.c),
            .tap_depth = static_cast<unsigned>(extents.tap_depth),
            .parts = static_cast<unsigned>(samples * extents.groups),
            .packed_groups = extents.groups,
            .packed_filters = extents.filters,
            .positions = extents.positions,
            .block_positions = has_sums ? extents.positions : kBlockBytes / view.element_bytes,
            .rounds_to_tf32 = rounds};
}

std::string_view Packer::order_name() const {
  if (std::holds_alternative<layout::LineOrder>(order)) return "LineOrder";
  if (std::holds_alternative<layout::FragmentOrder>(order)) return "FragmentOrder";
  return std::holds_alternative<layout::RowOrder>(order) ? "RowOrder" : "FiltersLastOrder";
}

cuda::LaunchShape Packer::launch_shape() const {
  if (own_launch) return *own_launch;
  return {source.parts * ceil_div(source.packed_filters, layout::kPackFilters) *
              ceil_div(source.positions, source.block_positions),
          layout::kPackThreads, int64_t{layout::kPackFilters} * 4};
}

void Packer::queue(const cuda::Function& kernel, const std::byte* elements, std::byte* packed,
                   void* stream) const {
  const void* how = std::visit([](const auto& one) -> const void* { return &one; }, order);
  const std::array<cuda::Function::Argument, 4> arguments = {
      {{&elements}, {&packed}, {&source}, {how}}};
  queue_packing(kernel, arguments, packed, stream);
}

Packer packer_of_a(const Product& product) {
  if (!product.source_of_a) return {};
  const View& from = *product.source_of_a;
  const int64_t samples = distinct_samples(from, product);
  const int64_t length = product.a.extents.c;
  const int64_t row_bytes = length * from.element_bytes;
  return {product,
          from,
          layout::RowOrder{from.rows(), row_bytes},
          {1, from.rows(), length, length},
          fmt::format("rows {} {}x{}x{}", to_text(product.arithmetic.in), samples, from.rows(),
                      from.extents.c),
          samples * from.rows() * row_bytes};
}

PackedLines::PackedLines(const Product& product, int64_t tap_depth)
    : product_(product),
      tap_depth_(tap_depth),
      samples_(distinct_samples(product.b, product)),
      order_{round_up(product.y.extents.c, 32), product.steps(tap_depth), 0,
             product.arithmetic.is_strict_f32()} {
  if (product.packed_b.empty()) return;
  order_.part_bytes = order_.place_of_sum(0, product.arithmetic.is_quantized() ? order_.lines : 0);
}

int64_t PackedLines::bytes() const {
  // A tile reads on past its step's last line, for columns that it then drops.
  constexpr int64_t kWidestTile = 256;
  if (order_.part_bytes == 0) return 0;
  return samples_ * product_.groups * order_.part_bytes + kWidestTile * kLineBytes;
}

Packer PackedLines::packer() const {
  return {
      product_,
      product_.b,
      order_,
      {product_.groups, order_.lines, tap_depth_, order_.steps * product_.arithmetic.step_depth()},
      fmt::format("{} lines tap_depth={}", product_.packed_b,
                  product_.a.taps() > 1 ? tap_depth_ : 0),
      bytes()};
}

void PackedLines::specialize(cuda::Prelude& prelude) const {
  const int64_t part = order_.part_bytes / product_.arithmetic.element_bytes();
  prelude.variable_int("kSteps", order_.steps)
      .variable_index("kPackedLines", order_.lines)
      .variable_index("kPackedGroupStride", part)
      .variable_index("kPackedSampleStride", samples_ > 1 ? product_.groups * part : 0);
}

}  // namespace shapejit::gpu
