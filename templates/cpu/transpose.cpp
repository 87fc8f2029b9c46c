// The transposes that jit/orc specializes: it gives `bound_nest` a value, and every branch and loop
// bound that depends on it folds away.
#include "templates/cpu/transpose_tiles.hpp"

extern "C" const shapejit::TransposeNest bound_nest;

#define ENTRY_POINT(bytes, Element)                                                            \
  extern "C" void transpose_##bytes(const shapejit::TransposeNest* /*nest*/,                   \
                                    const void* __restrict x, void* __restrict y,              \
                                    std::int64_t begin, std::int64_t end) {                    \
    shapejit::move_tiles(bound_nest, static_cast<const Element*>(x), static_cast<Element*>(y), \
                         begin, end);                                                          \
  }

ENTRY_POINT(1, std::uint8_t)
ENTRY_POINT(2, std::uint16_t)
ENTRY_POINT(4, std::uint32_t)
ENTRY_POINT(8, std::uint64_t)
ENTRY_POINT(16, shapejit::Bytes16)
