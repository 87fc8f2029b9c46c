#include "templates/x86/lane_products.hpp"

namespace shapejit::x86 {
namespace {

void add_tile(Assembler& a, const LaneProducts& products, int64_t vectors, int64_t rows,
              Range taps) {
  const int64_t width = a.vector_bytes();
  struct Sum {
    int64_t vector, row, tap;
    Vector value;
  };
  std::vector<Sum> sums;
  for (int64_t i = 0; i < vectors * rows * taps.size(); ++i) {
    sums.push_back(
        {i / taps.size() / rows, i / taps.size() % rows, taps.begin + i % taps.size(), a.zeros()});
  }
  const auto add_pixel = [&](int64_t pixel, Range inside) {
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const Vector dy = a.vector();
      a.vmovups(dy, a.at({a.rsi, pixel * products.dy_pixel_bytes + vector * width}));
      for (const Sum& sum : sums) {
        if (sum.vector != vector || sum.tap < inside.begin || sum.tap >= inside.end) continue;
        a.vfmadd231(
            sum.value, dy,
            a.at({a.rdi, pixel * products.x_pixel_bytes + vector * width +
                             sum.row * products.rows.a_bytes + sum.tap * products.taps.a_bytes}));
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
  for (const Sum& sum : sums) {
    const int64_t tap = sum.row * products.taps.count + sum.tap;
    const Pointer place{a.rdx, sum.vector * width + tap * products.sums_tap_bytes};
    a.vadd(sum.value, sum.value, a.at(place));
    a.vmovups(a.at(place), sum.value);
  }
}

}  // namespace

std::size_t emit_lane_products(Assembler& a, const LaneProducts& products) {
  // With all rows of taps in one pass, x and dy come from L2 once.
  const int64_t most_sums = a.vector_bytes() == 64 ? 28 : 14;
  const int64_t taps = even_part(products.taps.count, most_sums);
  const int64_t rows = even_part(products.rows.count, most_sums / taps);
  const int64_t vectors = even_part(products.vectors, most_sums / taps / rows);
  const int64_t bytes = vectors * a.vector_bytes();
  // Pieces of a long filter that lie wholly inside are alike.
  const bool is_inside = products.runs.size() == 1 && products.runs[0].first_tap == 0 &&
                         products.runs[0].end_tap == products.taps.count;
  const auto add_taps = [&](int64_t own_vectors, int64_t own_rows) {
    if (is_inside) {
      a.for_parts(products.taps.count, taps,
                  {{a.rdi, taps * products.taps.a_bytes}, {a.rdx, taps * products.sums_tap_bytes}},
                  [&](int64_t count) { add_tile(a, products, own_vectors, own_rows, {0, count}); });
      return;
    }
    for (int64_t first = 0; first < products.taps.count; first += taps)
      add_tile(a, products, own_vectors, own_rows,
               {first, std::min(first + taps, products.taps.count)});
  };
  const auto add_rows = [&](int64_t own_vectors) {
    a.for_parts(products.rows.count, rows,
                {{a.rdi, rows * products.rows.a_bytes},
                 {a.rdx, rows * products.taps.count * products.sums_tap_bytes}},
                [&](int64_t own_rows) { add_taps(own_vectors, own_rows); });
  };
  return a.function([&] {
    a.for_parts(products.vectors, vectors, {{a.rdi, bytes}, {a.rsi, bytes}, {a.rdx, bytes}},
                add_rows);
  });
}

}  // namespace shapejit::x86
