#include "src/operations/gemm/cpu/output.hpp"

namespace shapejit::gemm {

Output::Output(const Geometry& geometry, const cpu::Numerics& numerics, int64_t sums_pitch)
    : is_swapped_(geometry.is_swapped),
      bias_bytes_(numerics.lane_bytes()),
      view_{geometry.c.row_stride, geometry.c.column_stride, 1, size_of(numerics.out)},
      epilogue_(numerics.epilogue(geometry.gemm)) {
  epilogue_.alpha = geometry.gemm.alpha;
  epilogue_.beta = geometry.gemm.beta;
  epilogue_.bias_by_row = is_swapped_;
  if (!geometry.formula) return;
  view_ = {sums_pitch, 1, 1, numerics.lane_bytes()};
  x86::MatrixView as_given = view_;
  if (is_swapped_) std::swap(as_given.row_stride, as_given.column_stride);
  finisher_.emplace(geometry.formula, geometry.c_as_images(), cpu::Finisher::rest_of(epilogue_),
                    cpu::Finisher::Sums{as_given});
  epilogue_ = cpu::Finisher::kernels_part(epilogue_);
}

void Output::emit_finisher(x86::Assembler& a, int64_t rows, int64_t columns) {
  if (finisher_) finisher_->emit(a, as_given({0, 0, 0, rows, columns}));
}

cpu::Finisher::Block Output::as_given(const Block& block) const {
  if (is_swapped_)
    return {{block.matrix, block.row, 0, block.column}, 1, block.columns, block.rows};
  return {{block.matrix, block.column, 0, block.row}, 1, block.rows, block.columns};
}

}  // namespace shapejit::gemm
