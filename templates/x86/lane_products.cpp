#include "templates/x86/lane_products.hpp"

namespace shapejit::x86 {
namespace {

/// Enough to hide the latency of the multiplications.
constexpr int64_t kMostSums = 12;

void add_tile(Assembler& a, const LaneProducts& products, int64_t vectors, Range taps) {
  const int64_t width = a.vector_bytes();
  std::vector<Vector> sums;
  for (int64_t i = 0; i < vectors * taps.size(); ++i) sums.push_back(a.zeros());
  const auto add_pixel = [&](int64_t pixel, Range inside) {
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const Vector dy = a.vector();
      a.vmovups(dy, a.at({a.rsi, pixel * products.dy_pixel_bytes + vector * width}));
      for (int64_t tap = inside.begin; tap < inside.end; ++tap) {
        a.vfmadd231(sums[vector * taps.size() + tap - taps.begin], dy,
                    a.at({a.rdi, pixel * products.x_pixel_bytes + vector * width +
                                     tap * products.taps.a_bytes}));
      }
    }
  };
  const auto repeat = [&](const LaneProducts::Loop& loop, const std::function<void()>& body) {
    a.repeat(loop.count, {{a.rdi, loop.x_bytes}, {a.rsi, loop.dy_bytes}}, body);
  };
  const auto add_scanline = [&] {
    for (int64_t first = 0; const LaneProducts::Run& run : products.runs) {
      const Range inside{std::max(run.first_tap, taps.begin), std::min(run.end_tap, taps.end)};
      if (inside.begin < inside.end) {
        repeat({run.pixels, products.x_pixel_bytes, products.dy_pixel_bytes},
               [&] { add_pixel(first, inside); });
      }
      first += run.pixels;
    }
  };
  repeat(products.images, [&] { repeat(products.scanlines, add_scanline); });
  for (int64_t i = 0; i < vectors * taps.size(); ++i) {
    const Pointer place{
        a.rdx, i / taps.size() * width + (taps.begin + i % taps.size()) * products.sums_tap_bytes};
    a.vadd(sums[i], sums[i], a.at(place));
    a.vmovups(a.at(place), sums[i]);
  }
}

}  // namespace

std::size_t emit_lane_products(Assembler& a, const LaneProducts& products) {
  const int64_t taps = even_part(products.taps.count, kMostSums);
  const int64_t vectors = even_part(products.vectors, kMostSums / taps);
  const int64_t bytes = vectors * a.vector_bytes();
  // Pieces of a long filter that lie wholly inside are alike.
  const bool is_inside = products.runs.size() == 1 && products.runs[0].first_tap == 0 &&
                         products.runs[0].end_tap == products.taps.count;
  const auto add_taps = [&](int64_t own_vectors) {
    if (is_inside) {
      a.for_parts(products.taps.count, taps,
                  {{a.rdi, taps * products.taps.a_bytes}, {a.rdx, taps * products.sums_tap_bytes}},
                  [&](int64_t count) { add_tile(a, products, own_vectors, {0, count}); });
      return;
    }
    for (int64_t first = 0; first < products.taps.count; first += taps)
      add_tile(a, products, own_vectors, {first, std::min(first + taps, products.taps.count)});
  };
  return a.function([&] {
    a.for_parts(products.vectors, vectors, {{a.rdi, bytes}, {a.rsi, bytes}, {a.rdx, bytes}},
                add_taps);
  });
}

}  // namespace shapejit::x86
