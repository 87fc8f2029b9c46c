#include "templates/x86/lane_products.hpp"

namespace shapejit::x86 {
namespace {

/// Enough to hide the latency of the multiplications.
constexpr int64_t kMostSums = 12;

void over_pixels(Assembler& a, const LaneProducts& products, std::size_t level,
                 const std::function<void()>& body) {
  if (level == products.pixels.size()) {
    body();
    return;
  }
  int64_t dy_bytes = products.dy_pixel_bytes;
  for (std::size_t i = level + 1; i < products.pixels.size(); ++i)
    dy_bytes *= products.pixels[i].count;
  const auto [count, x_bytes] = products.pixels[level];
  a.repeat(count, {{a.rdi, x_bytes}, {a.rsi, dy_bytes}},
           [&] { over_pixels(a, products, level + 1, body); });
}

void add_tile(Assembler& a, const LaneProducts& products, int64_t vectors, int64_t taps) {
  const int64_t width = a.vector_bytes();
  std::vector<Vector> sums;
  for (int64_t i = 0; i < vectors * taps; ++i) sums.push_back(a.zeros());
  over_pixels(a, products, 0, [&] {
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const Vector dy = a.vector();
      a.vmovups(dy, a.at({a.rsi, vector * width}));
      for (int64_t tap = 0; tap < taps; ++tap) {
        a.vfmadd231(sums[vector * taps + tap], dy,
                    a.at({a.rdi, vector * width + tap * products.taps.a_bytes}));
      }
    }
  });
  for (int64_t i = 0; i < vectors * taps; ++i) {
    const Pointer place{a.rdx, i / taps * width + i % taps * products.sums_tap_bytes};
    a.vadd(sums[i], sums[i], a.at(place));
    a.vmovups(a.at(place), sums[i]);
  }
}

}  // namespace

std::size_t emit_lane_products(Assembler& a, const LaneProducts& products) {
  const int64_t taps = even_part(products.taps.count, kMostSums);
  const int64_t vectors = even_part(products.vectors, kMostSums / taps);
  const int64_t bytes = vectors * a.vector_bytes();
  return a.function([&] {
    a.for_parts(
        products.vectors, vectors, {{a.rdi, bytes}, {a.rsi, bytes}, {a.rdx, bytes}},
        [&](int64_t own_vectors) {
          a.for_parts(
              products.taps.count, taps,
              {{a.rdi, taps * products.taps.a_bytes}, {a.rdx, taps * products.sums_tap_bytes}},
              [&](int64_t own_taps) { add_tile(a, products, own_vectors, own_taps); });
        });
  });
}

}  // namespace shapejit::x86
