// The host's side of templates/cuda/packing/pack.cuh.
#pragma once

#include <variant>

#include "jit/nvrtc/function.hpp"
#include "src/core/plan.hpp"
#include "src/targets/gpu/product.hpp"

namespace shapejit::gpu {

/// How one operand is packed.
struct Packer {
  using Order = std::variant<layout::LineOrder, layout::FragmentOrder, layout::FiltersLastOrder,
                             layout::RowOrder>;

  /// With its padding.
  struct Extents {
    int64_t groups, filters, tap_depth, positions;
  };

  /// For an operand that is not packed.
  Packer() = default;
  /// The rows of `view` are the filters of each of the product's groups, or of `groups` if it is
  /// not 0.
  Packer(const Product& product, const View& view, const Order& how, const Extents& extents,
         std::string format, int64_t bytes, int64_t groups = 0);

  explicit operator bool() const { return packing.packed_bytes > 0; }

  /// The name of its order's struct.
  std::string_view order_name() const;
  cuda::LaunchShape launch_shape() const;
  /// `kernel` is its entry point, with launch_shape().
  void queue(const cuda::Function& kernel, const std::byte* elements, std::byte* packed,
             void* stream) const;

  Packing packing{};
  layout::PackSource source{};
  Order order{};
  /// If the product's template has a packing kernel of its own, which takes just the two pointers.
  std::optional<cuda::LaunchShape> own_launch{};
};

/// Empty if A is not packed.
Packer packer_of_a(const Product& product);

/// Weights in a LineOrder.
class PackedLines {
 public:
  PackedLines(const Product& product, int64_t tap_depth);

  /// 0 if the weights are not packed.
  int64_t bytes() const;
  Packer packer() const;
  void specialize(cuda::Prelude& prelude) const;

 private:
  const Product& product_;
  int64_t tap_depth_, samples_;
  layout::LineOrder order_;
};

}  // namespace shapejit::gpu
