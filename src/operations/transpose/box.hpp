// A tile of a transpose, on either target: a box over the axes of a move.
#pragma once

#include <string>
#include <vector>

#include "src/operations/transpose/moves.hpp"

namespace shapejit::transpose {

enum class Side : std::uint8_t { x, y };

struct BoxAxis : MoveAxis {
  int64_t stride(Side side) const { return side == Side::x ? x_stride : y_stride; }
  int64_t length(Side side) const { return side == Side::x ? tile : tile + padding; }
  int64_t step() const { return tile - overlap; }
  int64_t tiles() const { return ceil_div(extent - overlap, step()); }

  int64_t tile = 1;
  int64_t overlap = 0;  ///< What each tile shares with the next, at least.
};

/// The elements that one load or store takes, and how many of the side's first axes they span.
struct Access {
  int64_t count = 1;
  std::size_t axes = 1;
};

class Box {
 public:
  /// A box with runs of about these many bytes in x and in y.
  Box(const Move& move, int64_t pointer_alignment, int64_t x_run_bytes, int64_t y_run_bytes);

  /// If the tiles cut y's runs within a sector, makes them overlap so that some tile has each
  /// sector whole, and returns true.
  bool overlap_by_a_sector(int64_t sector_bytes);
  bool overlaps() const;

  /// Indices into `axes`, the side's innermost first.
  const std::vector<std::size_t>& order(Side side) const {
    return side == Side::x ? x_order_ : y_order_;
  }
  int64_t bytes(Side side) const;
  int64_t tiles() const;
  /// The elements that lie side by side.
  int64_t run(Side side) const;
  /// How many of the side's first axes make up a run.
  std::size_t axes_of_run(Side side) const;
  /// The bytes, a power of two up to 128, that the start of every run is a multiple of.
  int64_t run_alignment(Side side) const;
  Access access(Side side) const;
  /// The lengths, y's outermost first.
  std::string name() const;

  std::vector<BoxAxis> axes;
  int64_t element_bytes, x_offset, y_offset;
  int64_t alignment;  ///< In bytes.

 private:
  void grow(Side side, int64_t run_bytes);

  /// What divides every offset at which the side's first `count` axes start anew.
  int64_t step_beyond(Side side, std::size_t count) const;

  std::vector<std::size_t> x_order_, y_order_;
};

}  // namespace shapejit::transpose
