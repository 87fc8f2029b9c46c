#include "templates/x86/finish.hpp"

#include "templates/x86/conversions.hpp"
#include "templates/x86/evaluate.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {
namespace {

/// As FinishPointers has them.
enum PointerIndex : std::uint8_t { kSums, kOut, kResidual, kBias, kFirstOperand };
constexpr PointerIndex kRequantization = kBias;

void swap_rows_and_columns(Finish& finish) {
  const auto swap_strides = [](MatrixView& view) {
    std::swap(view.row_stride, view.column_stride);
  };
  std::swap(finish.rows, finish.columns);
  swap_strides(finish.sums);
  swap_strides(finish.out);
  swap_strides(finish.bias);
  for (Finish::Operand& operand : finish.operands) swap_strides(operand.view);
}

class FinishEmitter {
 public:
  FinishEmitter(Assembler& assembler, const Finish& finish) : a_(assembler), f_(finish) {}

  /// Takes registers until each pointer has one.
  void emit() {
    if (registers_.size() < kFirstOperand + f_.operands.size()) {
      a_.with_register([&](const Xbyak::Reg64& taken) {
        registers_.push_back(taken);
        emit();
      });
      return;
    }
    a_.mov(a_.rax, a_.rdi);
    for (std::size_t i = 0; i < kFirstOperand + f_.operands.size(); ++i)
      a_.mov(registers_[i], a_.ptr[a_.rax + i * sizeof(void*)]);
    walk_in_the_outputs_order();
  }

 private:
  std::vector<Step> steps(int64_t rows, int64_t columns) const {
    std::vector<Step> all = {{registers_[kSums], f_.sums.bytes_to(rows, columns)},
                             {registers_[kOut], f_.out.bytes_to(rows, columns)}};
    if (f_.epilogue.residual)
      all.push_back({registers_[kResidual], f_.out.bytes_to(rows, columns)});
    if (f_.epilogue.bias) all.push_back({registers_[kBias], f_.bias.bytes_to(rows, columns)});
    for (std::size_t i = 0; i < f_.operands.size(); ++i)
      all.push_back({registers_[kFirstOperand + i], f_.operands[i].view.bytes_to(rows, columns)});
    return all;
  }

  void walk_in_the_outputs_order() {
    // A short formula would spend as long on moving the pointers.
    constexpr int kShortFormula = 48;
    const int64_t unrolled = f_.formula->operations() <= kShortFormula ? 4 : 1;
    const bool transposes = f_.sums.column_stride != 1 && f_.sums.column_stride != 0;
    const bool is_blocked = f_.out.block > 1;
    const int64_t rows = transposes ? 4 : is_blocked ? unrolled : 1;
    const int64_t columns = a_.lanes() * (transposes || is_blocked ? 1 : unrolled);
    if (is_blocked) {
      a_.for_parts(f_.columns, columns, steps(0, columns), [&](int64_t width) {
        a_.for_parts(f_.rows, rows, steps(rows, 0), [&](int64_t height) { finish(height, width); });
      });
    } else {
      a_.for_parts(f_.rows, rows, steps(rows, 0), [&](int64_t height) {
        a_.for_parts(f_.columns, columns, steps(0, columns),
                     [&](int64_t width) { finish(height, width); });
      });
    }
  }

  void finish(int64_t rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column += a_.lanes()) {
      const int count = static_cast<int>(std::min<int64_t>(a_.lanes(), columns - column));
      const Pointer from{registers_[kSums], f_.sums.bytes_to(0, column)};
      std::vector<Vector> sums;
      if (f_.sums.column_stride != 0)
        sums = load_rows(a_, from, f_.sums, static_cast<int>(rows), count);
      while (std::ssize(sums) < rows)
        sums.push_back(load_floats(from + f_.sums.bytes_to(std::ssize(sums), 0), f_.sums, count));
      for (int64_t row = 0; row < rows; ++row)
        finish_vector(std::move(sums[row]), row, column, count);
    }
  }

  void finish_vector(Vector sum, int64_t row, int64_t column, int count) {
    const Destination corner{
        {registers_[kOut]}, {}, {registers_[kResidual]}, f_.out, {registers_[kRequantization]}};
    const Destination to = corner.at(f_.out.bytes_to(row, column), 0);
    if (f_.epilogue.alpha != 1) a_.vmul(sum, sum, a_.constant(f_.epilogue.alpha));
    if (f_.epilogue.bias)
      a_.vadd(sum, sum,
              load_floats({registers_[kBias], f_.bias.bytes_to(row, column)}, f_.bias, count,
                          f_.epilogue.half_bias));
    if (f_.epilogue.beta != 0) {
      const Vector old = load_floats(to.out, f_.out, count, f_.epilogue.half_out);
      a_.vfmadd231(sum, old, a_.constant(f_.epilogue.beta));
    }
    std::vector<Vector> values;
    values.push_back(evaluate(a_, *f_.formula, std::move(sum), [&](int number) {
      const Finish::Operand& operand = f_.operands[number];
      const Pointer from{registers_[kFirstOperand + number], operand.view.bytes_to(row, column)};
      return operand.view.element_bytes == 1
                 ? load_bytes_as_floats(from, operand, count)
                 : load_floats(from, operand.view, count, operand.dtype);
    }));
    if (!f_.epilogue.half_out) {
      store_values(a_, f_.epilogue, std::move(values), to, count);
      return;
    }
    Vector& value = values.front();
    if (f_.epilogue.residual)
      a_.vadd(value, value, load_floats(to.residual, f_.out, count, f_.epilogue.half_out));
    store_floats_as(a_, activate(a_, f_.epilogue.act, std::move(value)),
                    {to.out, f_.out.column_stride, count, *f_.epilogue.half_out});
  }

  Vector load_floats(const Pointer& from, const MatrixView& view, int count,
                     std::optional<DType> dtype = {}) {
    if (dtype && size_of(*dtype) == 2)
      return load_as_floats(a_, {from, view.column_stride, count, *dtype});
    if (view.column_stride != 0) return std::move(load_rows(a_, from, view, 1, count).front());
    Vector all = a_.vector();
    a_.vbroadcast(all, a_.at(from));
    return all;
  }

  Vector load_bytes_as_floats(const Pointer& from, const Finish::Operand& operand, int count) {
    Vector numbers = load_bytes(a_, from, operand.view, count, operand.dtype == DType::s8);
    if (!a_.is_f64()) {
      a_.vcvtdq2ps(numbers, numbers);
    } else if (a_.vector_bytes() == 64) {
      a_.vcvtdq2pd(numbers, numbers.low256());
    } else {
      a_.vcvtdq2pd(numbers, numbers.low128());
    }
    return numbers;
  }

  Assembler& a_;
  const Finish& f_;
  std::vector<Xbyak::Reg64> registers_ = {a_.rdi, a_.rsi, a_.rdx, a_.rcx, a_.r8, a_.r9};
};

}  // namespace

std::size_t emit_finish(Assembler& a, Finish finish) {
  const MatrixView& out = finish.out;
  const bool rows_are_longer = out.column_stride == 1
                                   ? finish.columns == 1 && finish.sums.row_stride == 1
                                   : out.row_stride == 1;
  if (out.block == 1 && rows_are_longer) swap_rows_and_columns(finish);
  return a.function([&] { FinishEmitter(a, finish).emit(); });
}

}  // namespace shapejit::x86
