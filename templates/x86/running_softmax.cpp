#include "templates/x86/running_softmax.hpp"

#include "templates/x86/nest/statistics.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {
namespace {

using Vectors = std::vector<Vector>;

class RunningSoftmaxEmitter {
 public:
  RunningSoftmaxEmitter(Assembler& a, const RunningSoftmax& block) : a_(a), block_(block) {}

  void emit() {
    const Vectors largest = load_row(largest_ptr_);
    for_each_vector(scores_ptr_, block_.keys, [&](int i, const Pointer& at) {
      combine(a_, Combine::max_of_numbers, largest[i], load(at));
    });
    let_decay(largest);
    Vectors sums;
    while (std::ssize(sums) < block_.vectors) sums.push_back(a_.zeros());
    const int64_t together = std::max(registers_of(a_.isa()) / 4 / block_.vectors, 1);
    a_.for_parts(block_.keys, together, {{scores_ptr_, together * row_bytes()}}, [&](int64_t keys) {
      const Vectors weights = exponentials_below(largest, scores_ptr_, keys);
      for (int i = 0; i < std::ssize(weights); ++i) {
        a_.vadd(sums[i % block_.vectors], sums[i % block_.vectors], weights[i]);
        a_.vmovups(a_.at(vector_at(scores_ptr_, i)), weights[i]);
      }
    });
    for_each_vector(totals_ptr_, 1, [&](int i, const Pointer& at) {
      a_.vadd(sums[i], sums[i], a_.at(at));
      a_.vmovups(a_.at(at), sums[i]);
    });
  }

 private:
  Vector load(const Pointer& from) { return load_contiguous(a_, from, a_.lanes()); }

  int64_t row_bytes() const { return block_.row_stride * kFloatBytes; }
  /// They are counted row by row.
  Pointer vector_at(const Xbyak::Reg64& first, int index) const {
    return {first, index / block_.vectors * row_bytes() +
                       int64_t{index % block_.vectors} * a_.vector_bytes()};
  }

  Vectors exponentials_below(const Vectors& largest, const Xbyak::Reg64& first, int64_t rows) {
    Vectors all;
    for (int i = 0; i < rows * block_.vectors; ++i) {
      const Vector& value = all.emplace_back(load(vector_at(first, i)));
      a_.vsub(value, value, largest[i % block_.vectors]);
    }
    exponentiate(a_, all);
    return all;
  }

  Vectors load_row(const Xbyak::Reg64& row) {
    Vectors all;
    for_each_vector(row, 1, [&](int /*i*/, const Pointer& at) { all.push_back(load(at)); });
    return all;
  }

  void for_each_vector(const Xbyak::Reg64& first, int64_t rows,
                       const std::function<void(int index, const Pointer& at)>& body) {
    a_.repeat(rows, {{first, row_bytes()}}, [&] {
      for (int i = 0; i < block_.vectors; ++i) body(i, vector_at(first, i));
    });
  }

  void let_decay(const Vectors& largest) {
    const Vectors decays = exponentials_below(largest, largest_ptr_, 1);
    for_each_vector(largest_ptr_, 1,
                    [&](int i, const Pointer& at) { a_.vmovups(a_.at(at), largest[i]); });
    const auto decay = [&](int i, const Pointer& at) {
      const Vector value = a_.vector();
      a_.vmul(value, decays[i], a_.at(at));
      a_.vmovups(a_.at(at), value);
    };
    for_each_vector(totals_ptr_, 1, decay);
    for_each_vector(outputs_ptr_, block_.output_rows, decay);
  }

  Assembler& a_;
  const RunningSoftmax& block_;
  Xbyak::Reg64 scores_ptr_ = a_.rdi, largest_ptr_ = a_.rsi, totals_ptr_ = a_.rdx,
               outputs_ptr_ = a_.rcx;
};

}  // namespace

std::size_t emit_running_softmax(Assembler& a, const RunningSoftmax& block) {
  return a.function([&] { RunningSoftmaxEmitter(a, block).emit(); });
}

}  // namespace shapejit::x86
