// A nest with no reduced loop: each value is one element of x.
#include "templates/x86/nest/walker.hpp"

namespace shapejit::x86 {
namespace {

/// Neighbouring rows of a transposed x load together, and are transposed in registers.
void copy_transposed(Assembler& a, NestWalker& walker, const Loop& rows, const Loop& lanes) {
  const MatrixView view{.row_stride = 1, .column_stride = lanes.strides[kViewOfX]};
  walker.for_parts(rows, 4, [&](int64_t height) {
    walker.for_vectors(lanes, 1, [&](const Spots& spots) {
      Spots below;
      for (int64_t row = 0; row < height; ++row) below.push_back(spots[0].moved(rows, row));
      walker.finish(load_rows(a, walker.elements(kViewOfX, spots[0]).first, view,
                              static_cast<int>(height), spots[0].count),
                    below);
    });
  });
}

}  // namespace

std::size_t emit_map(Assembler& a, const NestBlock& block) {
  const std::span<const Loop> outer =
      std::span(block.nest.loops).first(block.nest.loops.size() - 1);
  const bool transposes = !block.lookup && block.nest.types[kViewOfX] == DType::f32 &&
                          std::abs(block.lanes().strides[kViewOfX]) > 1 && !outer.empty() &&
                          outer.back().strides[kViewOfX] == 1;
  NestWalker walker(a, block);
  return walker.function([&] {
    if (transposes) {
      walker.walk(outer.first(outer.size() - 1),
                  [&] { copy_transposed(a, walker, outer.back(), block.lanes()); });
      return;
    }
    walker.walk(outer, [&] {
      walker.for_vectors(block.lanes(), registers_of(a.isa()) / 4, [&](const Spots& spots) {
        walker.look_up(spots.front());
        walker.fetch_ahead(kViewOfX, spots);
        walker.finish(walker.load_x(spots), spots);
      });
    });
  });
}

}  // namespace shapejit::x86
