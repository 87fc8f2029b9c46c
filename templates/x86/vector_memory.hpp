// Moves rows of a MatrixView between memory and vector registers, touching no byte outside them.
//
// A vector holds up to lanes() columns of one row. If columns are contiguous it takes one access;
// in blocks of 8, one per block. If instead the rows are contiguous, as in nchw, four rows move
// together through a 4x4 transposition in each 128-bit lane. Any other view moves by elements.
#pragma once

#include <functional>
#include <vector>

#include "jit/x86/assembler.hpp"
#include "templates/x86/matrix_view.hpp"

namespace shapejit::x86 {

/// Where one register's lanes are in memory: `pieces` groups of `width` lanes, `stride` bytes
/// apart.
struct Pieces {
  int64_t offset;
  int64_t stride;
  int width;
  int pieces;
  int filled;  ///< Lanes of each piece that exist.
};

/// Lanes that do not exist become zero.
Vector load(Assembler& a, const Pointer& base, const Pieces& where);

/// `columns` neighbouring values.
Vector load_contiguous(Assembler& a, const Pointer& from, int columns);

/// One vector for each of `rows` rows. Needs up to five spare registers.
std::vector<Vector> load_rows(Assembler& a, const Pointer& from, const MatrixView& view, int rows,
                              int columns);

/// Works lane by lane on a vector that is about to be stored at `where`.
using BeforeStore = std::function<void(const Vector& value, const Pieces& where)>;

/// The reverse of load_rows. It frees each register as it goes.
void store_rows(Assembler& a, std::vector<Vector> rows, const Pointer& to, const MatrixView& view,
                int columns, const BeforeStore& before_store = {});

}  // namespace shapejit::x86
