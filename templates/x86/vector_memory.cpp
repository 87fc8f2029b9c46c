#include "templates/x86/vector_memory.hpp"

#include <algorithm>

namespace shapejit::x86 {
namespace {

using Xbyak::Xmm;

constexpr int64_t kWordBytes = 4;

int words_per_lane(const Assembler& a) {
  return a.is_f64() ? 2 : 1;
}

/// Rows that one transposition takes: the lanes of 128 bits.
int square_side(const Assembler& a) {
  return 4 / words_per_lane(a);
}

/// Two rows need two more registers to make a square, which are only sure to be free after a first
/// one.
bool moves_transposed(const Assembler& a, const MatrixView& view, int first_row, int rows) {
  const int fewest = first_row > 0 || a.is_f64() ? 2 : 3;
  return view.block == 1 && view.column_stride != 1 && view.row_stride == 1 && rows >= fewest;
}

void place_lane(const Assembler& a, Words& where, int lane, int64_t offset) {
  for (int word = 0; word < words_per_lane(a); ++word) {
    where.offsets[lane * words_per_lane(a) + word] = offset + word * kWordBytes;
  }
}

Words words_of_row(const Assembler& a, const MatrixView& view, int row, int columns) {
  Words where;
  const int lanes = std::min(view.with_padding(columns), a.lanes());
  for (int lane = 0; lane < lanes; ++lane) place_lane(a, where, lane, view.bytes_to(row, lane));
  return where;
}

/// Once transposed, register `index` holds in each 128 bits the rows of one column.
Words words_of_square(const Assembler& a, const MatrixView& view, int first_row, int rows,
                      int index, int columns) {
  Words where;
  for (int column = index; column < columns; column += square_side(a)) {
    for (int row = 0; row < rows; ++row) {
      place_lane(a, where, column - index + row, view.bytes_to(first_row + row, column));
    }
  }
  return where;
}

void transpose(Assembler& a, std::vector<Vector>& v) {
  Vector spare = a.vector();
  const auto interleave = [&](Vector& low, Vector& high, bool pairs) {
    pairs ? a.vunpcklpd(spare, low, high) : a.vunpcklps(spare, low, high);
    pairs ? a.vunpckhpd(high, low, high) : a.vunpckhps(high, low, high);
    std::swap(low, spare);
  };
  interleave(v[0], v[1], a.is_f64());
  if (a.is_f64()) return;
  interleave(v[2], v[3], false);
  interleave(v[0], v[2], true);
  interleave(v[1], v[3], true);
  std::swap(v[1], v[2]);
}

/// The four words from `first`, of which the first exists.
void load_128(Assembler& a, const Xmm& to, const Pointer& base, const Words& where, int first) {
  for (int word = 0; word < 4 && where.run(first + word) > 0;) {
    const int run = where.run(first + word);
    const Xbyak::Address from = a.at(base + where.offsets[first + word]);
    const int taken = word == 0 && run >= 4 ? 4 : word % 2 == 0 && run >= 2 ? 2 : 1;
    if (taken == 4) a.vmovups(to, from);
    if (taken == 2) word == 0 ? a.vmovsd(to, from) : a.vmovhps(to, to, from);
    if (taken == 1) word == 0 ? a.vmovss(to, from) : a.vinsertps(to, to, from, word << 4);
    word += taken;
  }
}

void store_128(Assembler& a, const Xmm& from, const Pointer& base, const Words& where, int first) {
  for (int word = 0; word < 4 && where.run(first + word) > 0;) {
    const int run = where.run(first + word);
    const Xbyak::Address to = a.at(base + where.offsets[first + word]);
    const int taken = word == 0 && run >= 4 ? 4 : word % 2 == 0 && run >= 2 ? 2 : 1;
    if (taken == 4) a.vmovups(to, from);
    if (taken == 2) word == 0 ? a.vmovsd(to, from) : a.vmovhps(to, from);
    if (taken == 1) word == 0 ? a.vmovss(to, from) : a.vextractps(to, from, word);
    word += taken;
  }
}

void load_by_parts(Assembler& a, const Vector& to, const Pointer& base, const Words& where) {
  const auto insert = [&](const Xbyak::Operand& from, int word) {
    a.is_avx512() ? a.vinsertf32x4(to, to, from, word / 4) : a.vinsertf128(to, to, from, word / 4);
  };
  load_128(a, to.low128(), base, where, 0);
  for (int word = 4; word < where.end(); word += 4) {
    if (where.run(word) >= 4) {
      insert(a.at(base + where.offsets[word]), word);
    } else {
      const Vector part = a.vector();
      load_128(a, part.low128(), base, where, word);
      insert(part.low128(), word);
    }
  }
}

void store_by_parts(Assembler& a, const Vector& from, const Pointer& base, const Words& where) {
  const auto extract = [&](const Xbyak::Operand& to, int word) {
    a.is_avx512() ? a.vextractf32x4(to, from, word / 4) : a.vextractf128(to, from, word / 4);
  };
  store_128(a, from.low128(), base, where, 0);
  for (int word = 4; word < where.end(); word += 4) {
    if (where.run(word) >= 4) {
      extract(a.at(base + where.offsets[word]), word);
    } else {
      const Vector part = a.vector();
      extract(part.low128(), word);
      store_128(a, part.low128(), base, where, word);
    }
  }
}

/// How a register moves, from the fastest way to the slowest.
enum class Way : std::uint8_t { whole, halves, masked, parts };

Way way_of(const Assembler& a, const Words& where) {
  const int count = where.end();
  const int run = where.run(0);
  if (run * kWordBytes == a.vector_bytes()) return Way::whole;
  if (run == 8 && (count == 8 || where.run(8) == 8)) return Way::halves;
  return run == count && count > 4 ? Way::masked : Way::parts;
}

void store(Assembler& a, const Vector& from, const Pointer& base, const Words& where) {
  const Way way = way_of(a, where);
  const Pointer to = base + where.offsets[0];
  if (way == Way::whole) {
    a.vmovups(a.at(to), from);
  } else if (way == Way::halves) {
    a.vmovups(a.at(to), from.low256());
    if (where.end() > 8)
      a.vextractf32x8(a.at(base + where.offsets[8]), Xbyak::Zmm(from.getIdx()), 1);
  } else if (way == Way::masked && a.is_avx512()) {
    a.mask_lanes(0, where.end());
    a.vmovups(a.at(to) | a.k1, from);
  } else {
    // Also AVX2's partial vectors: its masked store takes dozens of cycles on AMD cores.
    store_by_parts(a, from, base, where);
  }
}

/// Whether these two or three rows are all that lies in as many vectors, as an RGB image's planes
/// do.
bool is_interleaved(const Assembler& a, const MatrixView& view, int rows, int columns) {
  return a.is_avx512() && !a.is_f64() && view.block == 1 && view.row_stride == 1 &&
         view.column_stride == rows && rows >= 2 && rows <= 3 && columns == a.lanes();
}

Vector load_interleaved(Assembler& a, const Pointer& from, int row, int rows) {
  std::vector<std::uint32_t> sources;
  for (int lane = 0; lane < a.lanes(); ++lane) sources.push_back(lane * rows + row);
  const Vector indices = a.vector();
  a.vmovups(indices, a.constant_words(sources));
  Vector to = a.vector();
  a.vpermps(to, indices, a.at(from));
  for (int part = 1; part < rows; ++part) {
    a.mask_lanes(static_cast<int>(ceil_div(part * a.lanes() - row, rows)), a.lanes());
    a.vpermps(Xbyak::Ymm(to) | a.k1, indices, a.at(from + int64_t{part} * a.vector_bytes()));
  }
  return to;
}

/// Calls move(first, size, offset) for the widest aligned pieces that make up a row of bytes.
void for_byte_pieces(const MatrixView& view, int columns,
                     const std::function<void(int, int, int64_t)>& move) {
  const int count = view.with_padding(columns);
  for (int first = 0; first < count;) {
    int size = 1;
    while (first % (2 * size) == 0 && first + 2 * size <= count &&
           view.bytes_to(0, first + size) - view.bytes_to(0, first) == size &&
           view.bytes_to(0, first + 2 * size - 1) - view.bytes_to(0, first) == 2 * size - 1) {
      size *= 2;
    }
    move(first, size, view.bytes_to(0, first));
    first += size;
  }
}

}  // namespace

int Words::run(int first) const {
  if (offsets[first] == kAbsent) return 0;
  int last = first;
  while (last + 1 < std::ssize(offsets) && offsets[last + 1] == offsets[last] + kWordBytes) ++last;
  return last - first + 1;
}

int Words::end() const {
  int count = static_cast<int>(offsets.size());
  while (count > 0 && offsets[count - 1] == kAbsent) --count;
  return count;
}

Vector load_lanes(Assembler& a, const Pointer& from, int begin, int end) {
  if (begin == end) return a.zeros();
  Vector to = a.vector();
  if ((end - begin) * kWordBytes == a.vector_bytes()) {
    a.vmovups(to, a.at(from));
  } else if (a.is_avx512()) {
    a.mask_lanes(begin, end);
    a.vmovups(Xbyak::Ymm(to) | a.k1 | a.T_z, a.at(from));
  } else {
    std::vector<std::uint32_t> mask(begin);
    mask.resize(end, ~std::uint32_t{0});
    a.vmovups(to, a.constant_words(mask));
    a.vmaskmovps(to, to, a.at(from));
  }
  return to;
}

Vector load(Assembler& a, const Pointer& base, const Words& where) {
  const Way way = way_of(a, where);
  const Pointer from = base + where.offsets[0];
  if (way == Way::whole || way == Way::masked) return load_lanes(a, from, 0, where.end());
  Vector to = a.vector();
  if (way == Way::halves) {
    a.vmovups(to.low256(), a.at(from));
    const Xbyak::Zmm both(to.getIdx());
    if (where.end() > 8) a.vinsertf32x8(both, both, a.at(base + where.offsets[8]), 1);
  } else {
    load_by_parts(a, to, base, where);
  }
  return to;
}

Vector load_contiguous(Assembler& a, const Pointer& from, int columns) {
  return load(a, from,
              words_of_row(a, {.element_bytes = words_per_lane(a) * kWordBytes}, 0, columns));
}

std::vector<Vector> load_rows(Assembler& a, const Pointer& from, const MatrixView& view, int rows,
                              int columns) {
  std::vector<Vector> loaded;
  for (int first_row = 0; first_row < rows; first_row = static_cast<int>(loaded.size())) {
    const int count = std::min(square_side(a), rows - first_row);
    if (is_interleaved(a, view, rows, columns)) {
      loaded.push_back(load_interleaved(a, from, first_row, rows));
      continue;
    }
    if (!moves_transposed(a, view, first_row, count)) {
      loaded.push_back(load(a, from, words_of_row(a, view, first_row, columns)));
      continue;
    }
    std::vector<Vector> square;
    for (int i = 0; i < square_side(a); ++i) {
      square.push_back(i < columns
                           ? load(a, from, words_of_square(a, view, first_row, count, i, columns))
                           : a.zeros());
    }
    transpose(a, square);
    std::move(square.begin(), square.begin() + count, std::back_inserter(loaded));
  }
  return loaded;
}

void store_rows(Assembler& a, std::vector<Vector> rows, const Pointer& to, const MatrixView& view,
                int columns, const BeforeStore& before_store) {
  const auto finish = [&](Vector value, const Words& where) {
    if (before_store) before_store(value, where);
    if (columns < std::min(view.with_padding(columns), a.lanes())) {
      a.vandps(value, value, a.leading_ones(columns * words_per_lane(a)));
    }
    store(a, value, to, where);
  };
  const int total = static_cast<int>(rows.size());
  for (int first_row = 0; first_row < total;) {
    const int count = std::min(square_side(a), total - first_row);
    if (!moves_transposed(a, view, first_row, count)) {
      finish(std::move(rows[first_row]), words_of_row(a, view, first_row, columns));
      ++first_row;
      continue;
    }
    std::vector<Vector> square;
    for (int i = 0; i < square_side(a); ++i)
      square.push_back(i < count ? std::move(rows[first_row + i]) : a.zeros());
    transpose(a, square);
    for (int i = 0; i < std::min(square_side(a), columns); ++i) {
      finish(std::move(square[i]), words_of_square(a, view, first_row, count, i, columns));
    }
    first_row += count;
  }
}

std::vector<int64_t> lines_of(const MatrixView& view, int64_t rows, int64_t columns) {
  std::vector<int64_t> lines;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += view.column_stride == 1 ? 4 : view.block) {
      const int64_t line = view.bytes_to(row, column) & -kCacheLine;
      if (std::ranges::find(lines, line) == lines.end()) lines.push_back(line);
    }
  }
  return lines;
}

void prefetch_rows(Assembler& a, const Pointer& from, const MatrixView& view, int64_t rows,
                   int64_t columns) {
  for (const int64_t line : lines_of(view, rows, columns)) a.prefetcht0(a.at(from + line));
}

Vector load_bytes(Assembler& a, const Pointer& from, const MatrixView& view, int columns,
                  bool is_signed) {
  Vector to = a.zeros();
  const Xmm bytes = to.low128();
  if (view.column_stride == 0) a.vpbroadcastb(bytes, a.at(from));
  for_byte_pieces(view, view.column_stride == 0 ? 0 : columns,
                  [&](int first, int size, int64_t offset) {
                    const Xbyak::Address piece = a.at(from + offset);
                    if (size == 16) a.vmovups(bytes, piece);
                    if (size == 8) a.vpinsrq(bytes, bytes, piece, first / 8);
                    if (size == 4) a.vpinsrd(bytes, bytes, piece, first / 4);
                    if (size == 2) a.vpinsrw(bytes, bytes, piece, first / 2);
                    if (size == 1) a.vpinsrb(bytes, bytes, piece, first);
                  });
  is_signed ? a.vpmovsxbd(to, bytes) : a.vpmovzxbd(to, bytes);
  return to;
}

void store_bytes(Assembler& a, const Vector& value, const Pointer& to, const MatrixView& view,
                 int columns) {
  const Xmm bytes = value.low128();
  if (columns < view.with_padding(columns)) a.vandps(value, value, a.leading_ones(columns));
  if (a.is_avx512()) {
    a.vpmovdb(bytes, value);
  } else {
    constexpr std::uint32_t kLowBytes = 0x0C080400;
    const Vector high = a.vector();
    a.vpshufb(value, value, a.constant_words(std::vector(8, kLowBytes)));
    a.vextracti128(high.low128(), value, 1);
    a.vpunpckldq(bytes, bytes, high.low128());
  }
  for_byte_pieces(view, columns, [&](int first, int size, int64_t offset) {
    const Xbyak::Address piece = a.at(to + offset);
    if (size == 16) a.vmovups(piece, bytes);
    if (size == 8) first == 0 ? a.vmovsd(piece, bytes) : a.vmovhps(piece, bytes);
    if (size == 4) first == 0 ? a.vmovss(piece, bytes) : a.vextractps(piece, bytes, first / 4);
    if (size == 2) a.vpextrw(piece, bytes, first / 2);
    if (size == 1) a.vpextrb(piece, bytes, first);
  });
}

}  // namespace shapejit::x86
