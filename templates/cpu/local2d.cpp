// The locally connected layers that jit/orc specializes, by giving `bound_layer` a value.
#include "templates/cpu/local_passes.hpp"

extern "C" const shapejit::LocalLayer bound_layer;

namespace {

template <int kLanesOfVector>
struct BoundTile {
  static constexpr int kLanes = kLanesOfVector;
  INLINE static std::int64_t rows() { return bound_layer.rows; }
  INLINE static std::int64_t vectors() { return bound_layer.vectors; }
  INLINE static std::int64_t width() { return bound_layer.width; }
};

}  // namespace

#define ENTRY_POINT(pass, lanes)                                                              \
  extern "C" void pass##_##lanes(const shapejit::LocalLayer* /*layer*/,                       \
                                 const shapejit::LocalOperands& operands, std::int64_t begin, \
                                 std::int64_t end, float* __restrict scratch) {               \
    for (std::int64_t item = begin; item < end; ++item)                                       \
      shapejit::Passes<BoundTile<(lanes)>>{bound_layer}.pass(operands, item, scratch);        \
  }
#define ENTRY_POINTS(pass) \
  ENTRY_POINT(pass, 1) ENTRY_POINT(pass, 4) ENTRY_POINT(pass, 8) ENTRY_POINT(pass, 16)

ENTRY_POINTS(forward)
ENTRY_POINTS(backward_data)
ENTRY_POINTS(backward_weights)
