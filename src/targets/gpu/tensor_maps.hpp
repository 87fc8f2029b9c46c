// Describes operands to TMA, for templates/cuda/product/streamed_product.cu.
#pragma once

#include <optional>

#include "jit/nvrtc/tensor_map.hpp"
#include "src/targets/gpu/product.hpp"

namespace shapejit::gpu {

/// Each is empty if TMA cannot read the view that way. A copy fills `lines` lines of a stage, or 64
/// if they are transposed.
std::optional<cuda::TensorMap> matrix_map(const Product& product, const View& view, bool transposed,
                                          int64_t lines);
std::optional<cuda::TensorMap> windows_map(const Product& product, const View& view, int64_t lines);

}  // namespace shapejit::gpu
