// Copies a strided matrix into one panel of the micro-kernel's B: [row][column], zero-padded.
#pragma once

#include "jit/x86/assembler.hpp"
#include "templates/x86/matrix_view.hpp"

namespace shapejit::x86 {

using PackFunction = void(const float* from, float* panel);

/// Emits a PackFunction, and returns its offset. `panel_width` is a multiple of the lanes.
std::size_t emit_panel_packer(Assembler& a, const MatrixView& from, int64_t rows, int64_t columns,
                              int64_t panel_width);

}  // namespace shapejit::x86
