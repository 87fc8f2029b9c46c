#include "templates/x86/epilogue.hpp"

#include <cstddef>

#include "templates/x86/evaluate.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {
namespace {

void finish_floats(Assembler& a, const Epilogue& epilogue, std::vector<Vector> sums,
                   const Destination& to, int columns) {
  if (epilogue.alpha != 1) {
    for (const Vector& sum : sums) a.vmul(sum, sum, a.constant(epilogue.alpha));
  }
  if (epilogue.bias && epilogue.bias_by_row) {
    const Vector bias = a.vector();
    for (int64_t row = 0; row < std::ssize(sums); ++row) {
      a.vbroadcast(bias, a.at(to.bias + row * a.vector_type().lane_bytes));
      a.vadd(sums[row], sums[row], bias);
    }
  } else if (epilogue.bias) {
    const Vector bias = load_contiguous(a, to.bias, columns);
    for (const Vector& sum : sums) a.vadd(sum, sum, bias);
  }
  store_rows(a, std::move(sums), to.out, to.view, columns, [&](Vector& sum, const Words& where) {
    if (epilogue.beta == 1) {
      a.vadd(sum, sum, load(a, to.out, where));
    } else if (epilogue.beta != 0) {
      const Vector old = load(a, to.out, where);
      a.vfmadd231(sum, old, a.constant(epilogue.beta));
    }
    if (epilogue.residual) a.vadd(sum, sum, load(a, to.residual, where));
    sum = activate(a, epilogue.act, std::move(sum));
  });
}

#define SCALAR(name) a.at(to.requantization + offsetof(Requantization, name))

/// The products took x as it is, which added x_zero times the sum of the weights. Wrapping around
/// on the way does no harm to a result that fits.
void offset_sums(Assembler& a, const Epilogue& epilogue, const std::vector<Vector>& sums,
                 const Destination& to, int columns) {
  const Vector excess = load_contiguous(a, to.weight_sums, a.lanes());
  a.vpmulld(excess, excess, SCALAR(x_zero));
  if (epilogue.bias) a.vpsubd(excess, excess, load_contiguous(a, to.bias, columns));
  for (const Vector& sum : sums) a.vpsubd(sum, sum, excess);
}

void scale_sums(Assembler& a, const std::vector<Vector>& sums, const Destination& to, int columns) {
  const Vector scale = load_contiguous(a, to.w_scale, columns);
  a.vmulps(scale, scale, SCALAR(x_scale));
  for (const Vector& sum : sums) {
    a.vcvtdq2ps(sum, sum);
    a.vmulps(sum, sum, scale);
  }
}

/// Each operation of the formula is rounded on its own, so that any f32 evaluation of it gives the
/// same bits.
void quantize_row(Assembler& a, const Epilogue& epilogue, Vector value, const Destination& to,
                  int columns) {
  if (epilogue.residual) {
    const Vector residual =
        load_bytes(a, to.residual, to.view, columns, epilogue.requantize_to == DType::s8);
    a.vpsubd(residual, residual, SCALAR(r_zero));
    a.vcvtdq2ps(residual, residual);
    a.vmulps(residual, residual, SCALAR(r_scale));
    a.vaddps(value, value, residual);
  }
  value = activate(a, epilogue.act, std::move(value));
  a.vmulps(value, value, SCALAR(power));
  a.vminps(value, value, SCALAR(most));
  // After these, nothing is below zero, which is in range.
  const bool non_negative =
      epilogue.act != nullptr && (epilogue.act->name == "relu" || epilogue.act->name == "relu6");
  if (!non_negative) a.vmaxps(value, value, SCALAR(least));
  // Markstein's division gives the same bits as vdivps, several times faster on Intel's cores.
  const Vector rough = a.vector();
  a.vmulps(rough, value, SCALAR(reciprocal));
  a.vfnmadd231ps(value, rough, SCALAR(divisor));
  a.vfmadd132ps(value, rough, SCALAR(reciprocal));
  a.vcvtps2dq(value, value);
  a.vpaddd(value, value, SCALAR(y_zero));
  store_bytes(a, value, to.out, to.view, columns);
}

#undef SCALAR

void finish_integers(Assembler& a, const Epilogue& epilogue, std::vector<Vector> sums,
                     const Destination& to, int columns) {
  offset_sums(a, epilogue, sums, to, columns);
  if (epilogue.requantize_to == DType::s32) {
    store_rows(a, std::move(sums), to.out, to.view, columns,
               [&](const Vector& sum, const Words& where) {
                 if (epilogue.residual) a.vpaddd(sum, sum, load(a, to.residual, where));
                 if (epilogue.act != nullptr)
                   a.vpmaxsd(sum, sum, a.zeros());  // Only relu is valid.
               });
    return;
  }
  scale_sums(a, sums, to, columns);
  store_values(a, epilogue, std::move(sums), to, columns);
}

}  // namespace

void store_values(Assembler& a, const Epilogue& epilogue, std::vector<Vector> values,
                  const Destination& to, int columns) {
  if (epilogue.requantize_to.value_or(DType::f32) == DType::f32) {
    finish_floats(a, {.residual = epilogue.residual, .act = epilogue.act}, std::move(values), to,
                  columns);
    return;
  }
  for (int64_t row = 0; row < std::ssize(values); ++row) {
    quantize_row(a, epilogue, std::move(values[row]), to.at(to.view.bytes_to(row, 0), 0), columns);
  }
}

void apply_epilogue(Assembler& a, const Epilogue& epilogue, std::vector<Vector> sums,
                    const Destination& to, int columns) {
  (epilogue.requantize_to ? finish_integers : finish_floats)(a, epilogue, std::move(sums), to,
                                                             columns);
}

}  // namespace shapejit::x86
