// Moves rows of a MatrixView between memory and vector registers, touching no byte outside them.
//
// A vector holds up to lanes() columns of one row, and moves in the widest pieces that are
// contiguous. If the rows are contiguous instead, as in nchw, several move together through a
// transposition in each 128 bits.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "jit/x86/assembler.hpp"
#include "templates/x86/matrix_view.hpp"

namespace shapejit::x86 {

/// The byte offset in memory of each four-byte word of a register.
struct Words {
  static constexpr int64_t kAbsent = INT64_MIN;

  Words() { offsets.fill(kAbsent); }

  /// How many words from `first` on exist and follow one another in memory.
  int run(int first) const;
  /// One past the last word that exists.
  int end() const;

  std::array<int64_t, 16> offsets;
};

/// The four-byte lanes from `begin` to before `end` of the vector at `from`. The others become
/// zero.
Vector load_lanes(Assembler& a, const Pointer& from, int begin, int end);

/// Absent words become zero. Needs one spare register.
Vector load(Assembler& a, const Pointer& base, const Words& where);

/// `columns` neighbouring values, each as wide as a lane.
Vector load_contiguous(Assembler& a, const Pointer& from, int columns);

/// One vector for each of `rows` rows. Needs up to four spare registers.
std::vector<Vector> load_rows(Assembler& a, const Pointer& from, const MatrixView& view, int rows,
                              int columns);

/// Works lane by lane on a vector that is about to be stored at `where`.
using BeforeStore = std::function<void(Vector& value, const Words& where)>;

/// The reverse of load_rows. It frees each register as it goes.
void store_rows(Assembler& a, std::vector<Vector> rows, const Pointer& to, const MatrixView& view,
                int columns, const BeforeStore& before_store = {});

/// The offsets of the cache lines that some rows lie in, if they start with one.
std::vector<int64_t> lines_of(const MatrixView& view, int64_t rows, int64_t columns);

/// Starts fetching the cache lines of some rows into L1.
void prefetch_rows(Assembler& a, const Pointer& from, const MatrixView& view, int64_t rows,
                   int64_t columns);

/// A row of bytes, widened to s32 lanes.
Vector load_bytes(Assembler& a, const Pointer& from, const MatrixView& view, int columns,
                  bool is_signed);

/// The low byte of each s32 lane. Overwrites `value`.
void store_bytes(Assembler& a, const Vector& value, const Pointer& to, const MatrixView& view,
                 int columns);

}  // namespace shapejit::x86
