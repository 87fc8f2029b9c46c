#include "templates/x86/lane_pairs.hpp"

namespace shapejit::x86 {
namespace {

/// The indices, in four-byte words, of a permutation in which lane i takes lane source(i).
Vector word_indices(Assembler& a, const std::function<int(int)>& source) {
  const int words = a.is_f64() ? 2 : 1;
  std::vector<std::uint32_t> indices;
  for (int word = 0; word < a.lanes() * words; ++word)
    indices.push_back(source(word / words) * words + word % words);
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

void unfold(Assembler& a, std::vector<std::vector<Vector>>& sums, int first) {
  const Vector evens = word_indices(a, [](int lane) { return 2 * lane; });
  const Vector odds = word_indices(a, [](int lane) { return 2 * lane + 1; });
  const Vector spare = a.vector();
  for (std::size_t low = first; low < sums.size(); ++low) {
    const bool has_high = low + 1 < sums.size();
    for (std::size_t row = 0; row < sums[low].size(); ++row) {
      const Vector& sum = sums[low][row];
      if (has_high) {
        a.vmovaps(spare, sum);
        a.vpermt2ps(spare, odds, sums[low + 1][row]);
        a.vpermt2ps(sum, evens, sums[low + 1][row]);
      } else {
        a.vpermps(spare, odds, sum);
        a.vpermps(sum, evens, sum);
      }
      a.vadd(sum, sum, spare);
    }
    if (has_high) sums.erase(sums.begin() + static_cast<std::ptrdiff_t>(low) + 1);
  }
}

}  // namespace shapejit::x86
