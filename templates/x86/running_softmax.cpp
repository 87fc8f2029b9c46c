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
    for_each_vector(scores_ptr_, block_.keys,
                    [&](int i, const Pointer& at) { combine(a_, Combine::max_of_numbers, largest[i], load(at)); });
    let_decay(largest);
    Vectors sums;
    while (std::ssize(sums) < block_.vectors) sums.push_back(a_.zeros());
    for_each_vector(scores_ptr_, block_.keys, [&](int i, const Pointer& at) {
      const Vector weights = exponential_below(a_, load(at), largest[i]);
      a_.vadd(sums[i], sums[i], weights);
      a_.vmovups(a_.at(at), weights);
    });
    for_each_vector(totals_ptr_, 1, [&](int i, const Pointer& at) {
      a_.vadd(sums[i], sums[i], a_.at(at));
      a_.vmovups(a_.at(at), sums[i]);
    });
  }

 private:
  Vector load(const Pointer& from) { return load_contiguous(a_, from, a_.lanes()); }

  Vectors load_row(const Xbyak::Reg64& row) {
    Vectors all;
    for_each_vector(row, 1, [&](int /*i*/, const Pointer& at) { all.push_back(load(at)); });
    return all;
  }

  void for_each_vector(const Xbyak::Reg64& first, int64_t rows,
                       const std::function<void(int index, const Pointer& at)>& body) {
    a_.repeat(rows, {{first, block_.row_stride * kFloatBytes}}, [&] {
      for (int i = 0; i < block_.vectors; ++i) body(i, {first, int64_t{i} * a_.vector_bytes()});
    });
  }

  void let_decay(const Vectors& largest) {
    Vectors decays;
    for_each_vector(largest_ptr_, 1, [&](int i, const Pointer& at) {
      decays.push_back(exponential_below(a_, load(at), largest[i]));
      a_.vmovups(a_.at(at), largest[i]);
    });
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
  Xbyak::Reg64 scores_ptr_ = a_.rdi, largest_ptr_ = a_.rsi, totals_ptr_ = a_.rdx, outputs_ptr_ = a_.rcx;
};

}  // namespace

std::size_t emit_running_softmax(Assembler& a, const RunningSoftmax& block) {
  return a.function([&] { RunningSoftmaxEmitter(a, block).emit(); });
}

}  // namespace shapejit::x86
