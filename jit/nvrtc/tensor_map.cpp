#include "jit/nvrtc/tensor_map.hpp"

#include <algorithm>

#include "jit/nvrtc/driver.hpp"

namespace shapejit::cuda {

void TensorMap::encode(const void* operand, void* descriptor) const {
  auto* const map = static_cast<CUtensorMap*>(descriptor);
  const CUtensorMapDataType type = rounds_to_tf32       ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                   : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                        : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  void* const address = const_cast<void*>(operand);
  const unsigned line = 128 / element_bytes;
  if (windows) {
    std::array<unsigned, 5> steps = {1, 1, 1, 1, 1};
    std::ranges::copy(windows->steps, steps.begin() + 1);
    SHAPEJIT_CU(cuTensorMapEncodeIm2col, map, type, axes, address, extents.data(), strides.data(),
                windows->first.data(), windows->last.data(), line, lines, steps.data(),
                CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    const std::array<unsigned, 4> box = {line, lines, planes, 1};
    const std::array<unsigned, 4> steps = {1, 1, 1, 1};
    SHAPEJIT_CU(cuTensorMapEncodeTiled, map, type, 4, address, extents.data(), strides.data(),
                box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
}

}  // namespace shapejit::cuda
