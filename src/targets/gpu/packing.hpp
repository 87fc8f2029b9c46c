// Puts weights in the order that a template reads them, on the host.
#pragma once

#include <functional>

#include "src/core/plan.hpp"
#include "src/targets/gpu/product.hpp"

namespace shapejit::gpu {

struct Packer {
  Packing packing{};
  /// From the operand's element 0 to zeroed memory.
  std::function<void(const std::byte* source, std::byte* packed)> fill{};
};

struct Filter {
  int64_t sample, group, column;
};

/// A layout of packed weights, in bytes.
struct WeightOrder {
  std::string name;
  int64_t bytes = 0;
  /// Where a filter's weight for one tap and channel goes.
  std::function<int64_t(const Filter&, int64_t tap, int64_t channel)> place;
  /// Where the s32 sum of an 8-bit filter goes. Null if the template takes none.
  std::function<int64_t(const Filter&)> place_of_sum{};
  bool rounds_to_tf32 = false;
};

/// Empty if the product's weights are not packed.
Packer packer_of_b(const Product& product, WeightOrder order);
/// Empty if A is not packed.
Packer packer_of_a(const Product& product);

/// The lines of templates/cuda/product/lines.cuh. They do not depend on the tile, so every product of the
/// same weights can share them.
class PackedLines {
 public:
  PackedLines(const Product& product, int64_t tap_depth);

  /// 0 if the weights are not packed.
  int64_t bytes() const;
  WeightOrder order() const;
  void specialize(cuda::Prelude& prelude) const;

 private:
  int64_t place(const Filter& filter, int64_t position) const;
  int64_t start_of(const Filter& filter) const;

  Arithmetic arithmetic_;
  int64_t tap_depth_, taps_;
  int64_t steps_, lines_;
  int64_t samples_, groups_;
  int64_t part_bytes_;  // 0 if the weights are not packed.
};

}  // namespace shapejit::gpu
