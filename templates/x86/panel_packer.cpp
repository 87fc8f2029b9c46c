#include "templates/x86/panel_packer.hpp"

#include <algorithm>

#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {

std::size_t emit_panel_packer(Assembler& a, const MatrixView& from, int64_t rows, int64_t columns,
                              int64_t panel_width) {
  constexpr int64_t kRowsPerTurn = 8;
  const MatrixView panel{panel_width};
  const std::vector<Step> steps = {{a.rdi, from.bytes_to(kRowsPerTurn, 0)},
                                   {a.rsi, panel.bytes_to(kRowsPerTurn, 0)}};
  return a.function([&] {
    a.for_parts(rows, kRowsPerTurn, steps, [&](int64_t count) {
      for (int64_t column = 0; column < columns; column += a.lanes()) {
        const int width = static_cast<int>(std::min<int64_t>(a.lanes(), columns - column));
        store_rows(
            a,
            load_rows(a, {a.rdi, from.bytes_to(0, column)}, from, static_cast<int>(count), width),
            {a.rsi, panel.bytes_to(0, column)}, panel, a.lanes());
      }
    });
  });
}

}  // namespace shapejit::x86
