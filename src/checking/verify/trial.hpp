#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shapejit/kernel.hpp"
#include "src/checking/verify/epilogue.hpp"
#include "src/checking/verify/memory.hpp"

namespace shapejit::verify {

struct TrialOptions {
  std::uint64_t seed = 1;
  Guard guard = Guard::none;
  /// The residual, or else an operand of the expression, is the output where it may be.
  bool in_place = false;
  /// Of an arithmetic problem.
  Values values = Values::both_signs;
  /// If the reference would add more terms than this, it computes a seeded sample of the outputs,
  /// and the others are only checked to have been written.
  int64_t most_terms = int64_t{1} << 26;
  /// Sets of operands, all with the same values.
  int sets = 1;
  /// Random zero points for an 8-bit problem; else all are 0.
  bool zero_points = true;
};

struct Verdict {
  std::string fault;    ///< Empty if all is well.
  std::string failure;  ///< The same, after the problem's line.
  double worst = 0;     ///< The largest error, as a share of its bound.
};

/// How many sets of operands a GPU must take in turn for none to stay in its L2; 1 on the CPU.
int sets_beyond_l2(const Problem& problem, const Target& target);

/// Queues one call on a stream.
using Launch = std::function<void(void* stream)>;

/// A problem with seeded operands in a target's memory, and the means to judge an output.
class Trial {
 public:
  using Placed = ByOperand<Memory>;

  Trial(const Problem& problem, const Target& target, const TrialOptions& options = {});

  /// Packs the weights, unless an earlier kernel's will do, and provides a poisoned workspace. The
  /// result keeps all it needs alive. A kernel with a run-time extent is given this problem's.
  Launch bind(const Kernel& kernel, std::size_t set = 0) const;
  /// One for each set, to be timed. They share a workspace, as the layers of a network would.
  std::vector<Launch> bind_all(const Kernel& kernel) const;

  /// Poisons the first set's output, launches, and compares.
  Verdict check(const Launch& launch, const Tolerance& tolerance);
  Verdict check(const Kernel& kernel);

  const Problem& problem() const { return problem_; }
  const Target& target() const { return target_; }
  const Reference& reference() const { return reference_; }
  const Inputs& inputs() const { return inputs_; }
  const Quantization& quantization() const { return inputs_.quantization; }
  const std::vector<Placed>& sets() const { return sets_; }
  /// The output of the last check, with its poison between the elements.
  const Tensor& output() const { return output_; }

 private:
  /// One of the outputs that the reference computes.
  struct Sample {
    std::optional<Sum> sum;
    std::optional<Tolerance> tolerance;  ///< The last one, which `expected` is for.
    Expected expected{};
  };

  /// The element's error as a share of its bound; infinite if it is wrong in some other way.
  double error_share(const Coordinates& at, int64_t offset, int64_t index,
                     const Tolerance& tolerance);
  Launch bind(const Kernel& kernel, std::size_t set, const Memory& scratch) const;
  Packed packed(const Kernel& kernel, std::size_t set, std::size_t row) const;
  std::string describe(const Coordinates& at, int64_t offset, const Tolerance& tolerance) const;

  Problem problem_;
  Target target_;
  TrialOptions options_;
  std::vector<OperandInfo> table_;
  Reference reference_;
  Epilogue epilogue_;
  Inputs inputs_;
  Tensor output_;
  std::vector<Placed> sets_;
  mutable std::vector<std::vector<Packed>> packed_w_;  // For each set, in each format so far.
  int sample_shift_;  // The sample takes one output from each run of 2^shift.
  std::vector<Sample> samples_;
};

}  // namespace shapejit::verify
