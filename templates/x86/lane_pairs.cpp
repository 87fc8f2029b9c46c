#include "templates/x86/lane_pairs.hpp"

namespace shapejit::x86 {
namespace {

/// The indices, in four-byte words, of a permutation in which lane i takes lane source(i).
Vector word_indices(Assembler& a, const std::function<int(int)>& source) {
  const int words = a.is_f64() ? 2 : 1;
  std::vector<std::uint32_t> indices;
  for (int word = 0; word < a.lanes() * words; ++word) indices.push_back(source(word / words) * words + word % words);
  Vector loaded = a.vector();
  a.vmovups(loaded, a.constant_words(indices));
  return loaded;
}

}  // namespace

Vector interleave_low_halves(Assembler& a, Vector first, Vector second) {
  if (a.is_avx512()) {
    Vector result = word_indices(a, [&](int lane) { return lane / 2 + lane % 2 * a.lanes(); });
    a.vpermi2ps(result, first, second);
    return result;
  }
  Vector result = a.vector();
  a.is_f64() ? a.vunpcklpd(result, first, second) : a.vunpcklps(result, first, second);
  a.is_f64() ? a.vunpckhpd(first, first, second) : a.vunpckhps(first, first, second);
  a.vinsertf128(result, result, first.low128(), 1);
  return result;
}

Vector broadcast_pair(Assembler& a, const Pointer& from) {
  Vector result = a.vector();
  if (!a.is_f64()) {
    a.vbroadcastsd(result, a.at(from));
  } else {
    a.is_avx512() ? a.vbroadcastf32x4(result, a.at(from)) : a.vbroadcastf128(result, a.at(from));
  }
  return result;
}

void add_neighbouring_lanes(Assembler& a, std::span<const Vector> vectors) {
  const Vector even_lanes = word_indices(a, [&](int lane) { return 2 * lane % a.lanes(); });
  const Vector swapped = a.vector();
  for (const Vector& vector : vectors) {
    a.vshufps(swapped, vector, vector, a.is_f64() ? 0b01'00'11'10 : 0b10'11'00'01);
    a.vadd(vector, vector, swapped);
    a.vpermps(vector, even_lanes, vector);
  }
}

}  // namespace shapejit::x86
