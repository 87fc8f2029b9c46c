#pragma once

#include <algorithm>
#include <vector>

#include "templates/x86/sliding_axis.hpp"
#include "templates/x86/winograd_transforms.hpp"

namespace shapejit::conv2d {

/// Tiles along one axis of an image, and the few ways in which its borders cut them.
class TileAxis {
 public:
  /// Tile i covers `side` pixels from i * step - pad, of an image with `extent` of them. Those in
  /// `reached` depend on the layer's input.
  TileAxis(int64_t tiles, int step, int side, int64_t pad, int64_t extent, x86::Range reached)
      : step_(step), side_(side), pad_(pad), extent_(extent), reached_(reached) {
    // Only a tile next to an edge can differ from both its neighbours.
    for (const int64_t pixel : {int64_t{0}, reached.begin, reached.end, extent}) {
      const int64_t edge = (pad + pixel) / step;
      for (int64_t near = edge - 3; near <= edge + 1; ++near) {
        const x86::TileCut own = cut(std::clamp<int64_t>(near, 0, tiles - 1));
        if (std::ranges::find(cuts_, own) == cuts_.end()) cuts_.push_back(own);
      }
    }
  }

  const std::vector<x86::TileCut>& cuts() const { return cuts_; }

  /// The tile's index in cuts().
  std::size_t cut_of(int64_t tile) const {
    return std::ranges::find(cuts_, cut(tile)) - cuts_.begin();
  }

  int64_t first_pixel(int64_t tile) const {
    return std::clamp<int64_t>(tile * step_ - pad_, 0, extent_ - 1);
  }

 private:
  x86::TileCut cut(int64_t tile) const {
    return {part_of(tile, {0, extent_}), part_of(tile, reached_)};
  }

  x86::Range part_of(int64_t tile, x86::Range pixels) const {
    const auto part =
        x86::Range::inside(tile * step_ - pad_ - pixels.begin, 1, side_, pixels.size());
    return part.size() > 0 ? part : x86::Range{};
  }

  int64_t step_, side_, pad_, extent_;
  x86::Range reached_;
  std::vector<x86::TileCut> cuts_;
};

}  // namespace shapejit::conv2d
