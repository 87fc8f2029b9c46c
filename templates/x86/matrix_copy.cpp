#include "templates/x86/matrix_copy.hpp"

#include <algorithm>

#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {

std::size_t emit_copy(Assembler& a, const MatrixCopy& copy) {
  constexpr int64_t kRowsPerTurn = 8;
  const auto over_rows = [&](int64_t part, const std::function<void(int64_t)>& body) {
    a.for_parts(copy.rows, part,
                {{a.rdi, copy.from.bytes_to(part, 0)}, {a.rsi, copy.to.bytes_to(part, 0)}}, body);
  };
  const auto over_panels = [&](const std::function<void(int64_t)>& body) {
    a.for_parts(copy.columns, copy.panel,
                {{a.rdi, copy.from.bytes_to(0, copy.panel)}, {a.rsi, copy.panel_bytes}}, body);
  };
  const auto move = [&](int64_t rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column += a.lanes()) {
      const int width = static_cast<int>(std::min<int64_t>(a.lanes(), columns - column));
      store_rows(a,
                 load_rows(a, {a.rdi, copy.from.bytes_to(0, column)}, copy.from,
                           static_cast<int>(rows), width),
                 {a.rsi, copy.to.bytes_to(0, column)}, copy.to, a.lanes());
    }
  };
  // The inner loop follows the source's memory.
  return a.function([&] {
    if (copy.from.column_stride == 1) {
      over_rows(kRowsPerTurn,
                [&](int64_t rows) { over_panels([&](int64_t columns) { move(rows, columns); }); });
    } else {
      over_panels([&](int64_t columns) {
        over_rows(kRowsPerTurn, [&](int64_t rows) { move(rows, columns); });
      });
    }
  });
}

}  // namespace shapejit::x86
