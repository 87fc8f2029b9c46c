#include <algorithm>

#include "src/checking/verify/reference.hpp"

namespace shapejit::verify {
namespace {

Shape matrix_shape(int64_t batch, int64_t rows, int64_t columns, bool transposed,
                   std::optional<int64_t> leading, std::optional<int64_t> batch_stride) {
  const int64_t ld = leading.value_or(transposed ? rows : columns);
  return {{batch, rows, columns},
          {batch_stride.value_or(ld * (transposed ? columns : rows)), transposed ? 1 : ld,
           transposed ? ld : 1}};
}

}  // namespace

template <>
Reference meaning_of(const Gemm& op) {
  const Shape a = matrix_shape(op.batch, op.m, op.k, op.ta, op.lda, op.stride_a);
  const Shape b = matrix_shape(op.batch, op.k, op.n, op.tb, op.ldb, op.stride_b);
  return {.inputs = {a, b},
          .y = matrix_shape(op.batch, op.m, op.n, false, op.ldc, op.stride_c),
          .terms_per_output = std::max<int64_t>(op.k, 1),
          .compute = [=](const Inputs& in, const Coordinates& at, int64_t offset) {
            const Tensor& left = in.x();
            const Tensor& right = in.w();
            Sum sum;
            for (int64_t i = 0; i < op.k; ++i) {
              sum.add(op.alpha *
                      (left.at(at[0] * a.strides[0] + at[1] * a.strides[1] + i * a.strides[2]) -
                       in.quantization.x_zero) *
                      right.at(at[0] * b.strides[0] + i * b.strides[1] + at[2] * b.strides[2]));
            }
            if (op.beta != 0) sum.add(op.beta * in.y().at(offset));
            return sum;
          }};
}

}  // namespace shapejit::verify
