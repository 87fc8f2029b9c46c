#include "templates/x86/conversions.hpp"

namespace shapejit::x86 {
namespace {

constexpr int kHalvesIn128 = 8;

MatrixView view_of(const Elements& elements) {
  return {.column_stride = elements.stride, .element_bytes = size_of(elements.dtype)};
}

Xbyak::Address half_at(Assembler& a, const Elements& halves, int index) {
  return a.at(halves.first + view_of(halves).bytes_to(0, index));
}

bool is_whole_run(const Assembler& a, const Elements& elements) {
  return elements.stride == 1 && elements.count == a.lanes();
}

/// The part of a register that holds a half for each lane.
Xbyak::Xmm halves_in(const Assembler& a, const Vector& vector) {
  return a.is_avx512() ? Xbyak::Xmm(vector.low256()) : vector.low128();
}

Xbyak::Address each_word(Assembler& a, std::uint32_t bits) {
  return a.constant_words(std::vector(a.lanes(), bits));
}

Vector load_halves(Assembler& a, const Elements& from) {
  Vector low = is_whole_run(a, from) ? a.vector() : a.zeros();
  if (is_whole_run(a, from)) {
    a.vmovups(halves_in(a, low), half_at(a, from, 0));
  } else if (from.stride == 0) {
    a.vpbroadcastw(halves_in(a, low), half_at(a, from, 0));
  } else {
    const Vector high = a.zeros();
    for (int i = 0; i < from.count; ++i) {
      const Xbyak::Xmm part = (i < kHalvesIn128 ? low : high).low128();
      a.vpinsrw(part, part, half_at(a, from, i), i % kHalvesIn128);
    }
    if (from.count > kHalvesIn128) a.vinsertf32x4(low.low256(), low.low256(), high.low128(), 1);
  }
  if (from.dtype == DType::f16) {
    a.vcvtph2ps(low, halves_in(a, low));
  } else {
    a.vpmovzxwd(low, halves_in(a, low));
    a.vpslld(low, low, 16);
  }
  return low;
}

void narrow_to_bf16(Assembler& a, const Vector& value) {
  const Vector rounded = a.vector();
  a.vpsrld(rounded, value, 16);
  a.vandps(rounded, rounded, each_word(a, 1));
  a.vpaddd(rounded, rounded, each_word(a, 0x7FFF));
  a.vpaddd(rounded, rounded, value);
  // Rounding could carry a NaN's bits into infinity, or past it.
  if (a.is_avx512()) {
    a.vcmpunordps(a.k2, value, value);
    a.vmovups(Xbyak::Ymm(rounded) | a.k2, each_word(a, ~0U));
    a.vpsrld(rounded, rounded, 16);
    a.vpmovdw(value.low256(), rounded);
  } else {
    a.vcmpunordps(value, value, value);
    a.vorps(rounded, rounded, value);
    a.vpsrld(rounded, rounded, 16);
    a.vextracti128(value.low128(), rounded, 1);
    a.vpackusdw(value.low128(), rounded.low128(), value.low128());
  }
}

void store_halves(Assembler& a, const Vector& value, const Elements& to) {
  constexpr std::uint8_t kToNearestEven = 0;
  to.dtype == DType::f16 ? a.vcvtps2ph(halves_in(a, value), value, kToNearestEven)
                         : narrow_to_bf16(a, value);
  if (is_whole_run(a, to)) {
    a.vmovups(half_at(a, to, 0), halves_in(a, value));
    return;
  }
  for (int i = 0; i < to.count; ++i) {
    if (i == kHalvesIn128) a.vextractf32x4(value.low128(), value.low256(), 1);
    a.vpextrw(half_at(a, to, i), value.low128(), i % kHalvesIn128);
  }
}

}  // namespace

Vector load_as_floats(Assembler& a, const Elements& from) {
  if (from.dtype == DType::f16 || from.dtype == DType::bf16) return load_halves(a, from);
  if (from.dtype != DType::f32) {
    Vector numbers = load_bytes(a, from.first, view_of(from), from.count, from.dtype == DType::s8);
    a.vcvtdq2ps(numbers, numbers);
    return numbers;
  }
  if (from.stride != 0) return std::move(load_rows(a, from.first, view_of(from), 1, from.count)[0]);
  Vector all = a.vector();
  a.vbroadcast(all, a.at(from.first));
  return all;
}

void store_floats_as(Assembler& a, Vector value, const Elements& to) {
  if (to.dtype == DType::f16 || to.dtype == DType::bf16) {
    store_halves(a, value, to);
  } else if (to.dtype == DType::f32) {
    std::vector<Vector> row;
    row.push_back(std::move(value));
    store_rows(a, std::move(row), to.first, view_of(to), to.count);
  } else {
    const double least = to.dtype == DType::s8 ? -128 : 0;
    a.vmax(value, value, a.constant(least));
    a.vmin(value, value, a.constant(least + 255));
    a.vcvtps2dq(value, value);
    store_bytes(a, value, to.first, view_of(to), to.count);
  }
}

std::size_t emit_widen_row(Assembler& a, int64_t count, int64_t stride, DType dtype) {
  return a.function([&] {
    const std::vector<Step> steps = {{a.rdi, a.lanes() * stride * size_of(dtype)},
                                     {a.rsi, a.vector_bytes()}};
    a.for_parts(count, a.lanes(), steps, [&](int64_t own) {
      a.vmovups(a.ptr[a.rsi], load_as_floats(a, {{a.rdi}, stride, static_cast<int>(own), dtype}));
    });
  });
}

}  // namespace shapejit::x86
