#include "templates/x86/vector_memory.hpp"

#include <algorithm>
#include <array>

namespace shapejit::x86 {
namespace {

using Xbyak::Xmm;
using Quad = std::array<Vector, 4>;

/// Two rows need two more registers to make a quad, which are only sure to be free after a first
/// one.
bool moves_transposed(const MatrixView& view, int first_row, int rows) {
  return view.block == 1 && view.column_stride != 1 && view.row_stride == 1 &&
         rows > (first_row > 0 ? 1 : 2);
}

Pieces pieces_of_row(const Assembler& a, const MatrixView& view, int row, int columns) {
  const int64_t offset = view.bytes_to(row, 0);
  if (view.block == 1 && view.column_stride == 1) return {offset, 0, a.lanes(), 1, columns};
  const int width = static_cast<int>(std::min<int64_t>(view.block, a.lanes()));
  return {offset, view.column_stride * kFloatBytes, width, (columns + width - 1) / width, width};
}

/// After a transposition, register `index` holds four rows of columns index, index + 4 and so on.
Pieces pieces_of_quad(const MatrixView& view, int first_row, int rows, int index, int columns) {
  return {view.bytes_to(first_row, index), 4 * view.column_stride * kFloatBytes, 4,
          (columns - index + 3) / 4, rows};
}

void transpose(Assembler& a, Quad& v) {
  Vector spare = a.vector();
  const auto interleave = [&](Vector& low, Vector& high, bool pairs) {
    pairs ? a.vunpcklpd(spare, low, high) : a.vunpcklps(spare, low, high);
    pairs ? a.vunpckhpd(high, low, high) : a.vunpckhps(high, low, high);
    std::swap(low, spare);
  };
  interleave(v[0], v[1], false);
  interleave(v[2], v[3], false);
  interleave(v[0], v[2], true);
  interleave(v[1], v[3], true);
  std::swap(v[1], v[2]);
}

/// Up to four elements, `stride` bytes apart.
void load_128(Assembler& a, const Xmm& to, const Pointer& from, int64_t stride, int count) {
  int lane = stride != kFloatBytes || count == 1 ? 1 : count == 4 ? 4 : 2;
  if (lane == 1) a.vmovss(to, a.at(from));
  if (lane == 2) a.vmovsd(to, a.at(from));
  if (lane == 4) a.vmovups(to, a.at(from));
  for (; lane < count; ++lane) a.vinsertps(to, to, a.at(from + lane * stride), lane << 4);
}

void store_128(Assembler& a, const Pointer& to, const Xmm& from, int64_t stride, int count) {
  int lane = stride != kFloatBytes || count == 1 ? 1 : count == 4 ? 4 : 2;
  if (lane == 1) a.vmovss(a.at(to), from);
  if (lane == 2) a.vmovsd(a.at(to), from);
  if (lane == 4) a.vmovups(a.at(to), from);
  for (; lane < count; ++lane) a.vextractps(a.at(to + lane * stride), from, lane);
}

/// One 128-bit quarter or half of a register, in terms of load_128.
struct Part {
  int64_t offset, stride;
  int count;
};

std::vector<Part> parts_of(const Pieces& where) {
  std::vector<Part> parts;
  if (where.width == 1) {
    for (int lane = 0; lane < where.pieces; lane += 4) {
      parts.push_back(
          {where.offset + lane * where.stride, where.stride, std::min(4, where.pieces - lane)});
    }
    return parts;
  }
  for (int piece = 0; piece < where.pieces; ++piece) {
    for (int lane = 0; lane < where.filled; lane += 4) {
      parts.push_back({where.offset + piece * where.stride + lane * kFloatBytes, kFloatBytes,
                       std::min(4, where.filled - lane)});
    }
  }
  return parts;
}

void load_by_parts(Assembler& a, const Vector& to, const Pointer& base, const Pieces& where) {
  const auto insert = [&](const Xbyak::Operand& from, int index) {
    a.is_avx512() ? a.vinsertf32x4(to, to, from, index) : a.vinsertf128(to, to, from, index);
  };
  int index = 0;
  for (const auto [offset, stride, count] : parts_of(where)) {
    if (index == 0) {
      load_128(a, to.low128(), base + offset, stride, count);
    } else if (count == 4 && stride == kFloatBytes) {
      insert(a.at(base + offset), index);
    } else {
      const Vector part = a.vector();
      load_128(a, part.low128(), base + offset, stride, count);
      insert(part.low128(), index);
    }
    ++index;
  }
}

void store_by_parts(Assembler& a, const Vector& from, const Pointer& base, const Pieces& where) {
  const auto extract = [&](const Xbyak::Operand& to, int index) {
    a.is_avx512() ? a.vextractf32x4(to, from, index) : a.vextractf128(to, from, index);
  };
  int index = 0;
  for (const auto [offset, stride, count] : parts_of(where)) {
    if (index == 0) {
      store_128(a, base + offset, from.low128(), stride, count);
    } else if (count == 4 && stride == kFloatBytes) {
      extract(a.at(base + offset), index);
    } else {
      const Vector part = a.vector();
      extract(part.low128(), index);
      store_128(a, base + offset, part.low128(), stride, count);
    }
    ++index;
  }
}

void store(Assembler& a, const Vector& from, const Pointer& base, const Pieces& where) {
  const Pointer to = base + where.offset;
  if (where.filled == a.lanes()) {
    a.vmovups(a.at(to), from);
  } else if (where.filled == 8) {
    a.vmovups(a.at(to), from.low256());
    if (where.pieces == 2) a.vextractf32x8(a.at(to + where.stride), Xbyak::Zmm(from.getIdx()), 1);
  } else if (where.width == 16 && where.filled > 4) {
    a.mask_leading(where.filled);
    a.vmovups(a.at(to) | a.k1, from);
  } else {
    // Also AVX2's partial vectors: its masked store takes dozens of cycles on AMD cores.
    store_by_parts(a, from, base, where);
  }
}

}  // namespace

Vector load(Assembler& a, const Pointer& base, const Pieces& where) {
  Vector to = a.vector();
  const Pointer from = base + where.offset;
  const Xbyak::Ymm& whole = to;
  if (where.filled == a.lanes()) {
    a.vmovups(to, a.at(from));
  } else if (where.filled == 8) {
    a.vmovups(to.low256(), a.at(from));
    const Xbyak::Zmm both(to.getIdx());
    if (where.pieces == 2) a.vinsertf32x8(both, both, a.at(from + where.stride), 1);
  } else if (where.width == 16 && where.filled > 4) {
    a.mask_leading(where.filled);
    a.vmovups(whole | a.k1 | a.T_z, a.at(from));
  } else if (where.width == 8 && where.filled > 4) {
    a.vmovups(to, a.leading_ones(where.filled));
    a.vmaskmovps(to, to, a.at(from));
  } else {
    load_by_parts(a, to, base, where);
  }
  return to;
}

Vector load_contiguous(Assembler& a, const Pointer& from, int columns) {
  return load(a, from, pieces_of_row(a, {}, 0, columns));
}

std::vector<Vector> load_rows(Assembler& a, const Pointer& from, const MatrixView& view, int rows,
                              int columns) {
  std::vector<Vector> loaded;
  for (int row = 0; row < rows; row = static_cast<int>(loaded.size())) {
    const int count = std::min(4, rows - row);
    if (!moves_transposed(view, row, count)) {
      loaded.push_back(load(a, from, pieces_of_row(a, view, row, columns)));
      continue;
    }
    Quad quad;
    for (int i = 0; i < 4; ++i) {
      quad[i] =
          i < columns ? load(a, from, pieces_of_quad(view, row, count, i, columns)) : a.zeros();
    }
    transpose(a, quad);
    std::move(quad.begin(), quad.begin() + count, std::back_inserter(loaded));
  }
  return loaded;
}

void store_rows(Assembler& a, std::vector<Vector> rows, const Pointer& to, const MatrixView& view,
                int columns, const BeforeStore& before_store) {
  const auto finish = [&](const Vector value, const Pieces& where) {
    if (before_store) before_store(value, where);
    if (view.block > 1 && columns % where.width != 0)
      a.vandps(value, value, a.leading_ones(columns));
    store(a, value, to, where);
  };
  const int total = static_cast<int>(rows.size());
  for (int row = 0; row < total;) {
    const int count = std::min(4, total - row);
    if (!moves_transposed(view, row, count)) {
      finish(std::move(rows[row]), pieces_of_row(a, view, row, columns));
      ++row;
      continue;
    }
    Quad quad;
    for (int i = 0; i < 4; ++i) quad[i] = i < count ? std::move(rows[row + i]) : a.zeros();
    transpose(a, quad);
    for (int i = 0; i < std::min(4, columns); ++i) {
      finish(std::move(quad[i]), pieces_of_quad(view, row, count, i, columns));
    }
    row += count;
  }
}

}  // namespace shapejit::x86
