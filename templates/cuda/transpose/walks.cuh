// Where a transpose's tiles and elements are. A tile is a box over as many axes as it takes to have
// long runs in both x and y. The last tile of an axis overlaps its neighbour, so nothing checks
// bounds.
//
// Every offset is a walk: the digits of a number, times constant strides.
#pragma once

#include "templates/cuda/common/bytes.cuh"

struct Element {
  u8 bytes[kElementBytes];
};

struct Operands {
  const Element* x;
  Element* y;
};

template <Index kExtent, Index... kExtents, Index kStride, Index... kStrides>
DEVICE Index walk(u32 number, List<kExtent, kExtents...>, List<kStride, kStrides...>) {
  if constexpr (sizeof...(kExtents) == 0) {
    return Index(number) * entry<kStride>();
  } else {
    const Index digit = take_digit(number, entry<kExtent>());
    return digit * entry<kStride>() + walk(number, List<kExtents...>{}, List<kStrides...>{});
  }
}

template <Index... kTiles, Index... kSteps, Index... kLastSteps, Index... kStrides>
DEVICE Index corner(u32 number, List<kTiles...>, List<kSteps...>, List<kLastSteps...>,
                    List<kStrides...>) {
  Index offset = 0;
  const auto add = [&](Index tiles, Index step, Index last, Index stride) {
    if (tiles == 1) return;
    const Index first = take_digit(number, tiles) * step;
    offset += (first < last ? first : last) * stride;
  };
  (add(entry<kTiles>(), entry<kSteps>(), entry<kLastSteps>(), entry<kStrides>()), ...);
  return offset;
}

DEVICE const Element* tile_of_x(const Operands& op, u32 block) {
  return op.x + (kOffsetOfX + corner(block, Tiles{}, Steps{}, LastSteps{}, StridesOfX{}));
}

DEVICE Element* tile_of_y(const Operands& op, u32 block) {
  return op.y + (kOffsetOfY + corner(block, Tiles{}, Steps{}, LastSteps{}, StridesOfY{}));
}
