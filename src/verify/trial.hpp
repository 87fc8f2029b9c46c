#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "shapejit/kernel.hpp"
#include "src/verify/memory.hpp"
#include "src/verify/reference.hpp"

namespace shapejit::verify {

/// An output may be off by of_terms * Expected::terms + of_filter * Expected::filter_norm, besides its
/// own rounding. docs/operations.md states these bounds to users.
struct Tolerance {
  /// The bound of the plan with this name.
  static Tolerance of(DType dtype, std::string_view plan);

  double of_terms;
  double of_filter;
};

struct TrialOptions {
  std::uint64_t seed = 1;
  Guard guard = Guard::none;
  bool residual_in_place = false;
  /// If the reference would add more terms than this, it computes a seeded sample of the outputs,
  /// and the others are only checked to have been written.
  int64_t most_terms = int64_t{1} << 26;
  /// Sets of operands, all with the same values.
  int sets = 1;
};

struct Verdict {
  std::string failure;  ///< With the problem's line; empty if all is well.
  double worst = 0;     ///< The largest error, as a share of its bound.
};

/// Queues one call on a stream.
using Launch = std::function<void(void* stream)>;

/// A problem with seeded operands in a target's memory, and the means to judge an output.
class Trial {
 public:
  struct Placed {
    Memory x, w, bias, residual, y;
  };

  Trial(const Problem& problem, const Target& target, const TrialOptions& options = {});

  /// Packs the weights and provides a poisoned workspace. The result keeps all it needs alive.
  Launch bind(const Kernel& kernel, std::size_t set = 0) const;

  /// Poisons the first set's output, launches, and compares.
  Verdict check(const Launch& launch, const Tolerance& tolerance);
  Verdict check(const Kernel& kernel);

  const Problem& problem() const { return problem_; }
  const Target& target() const { return target_; }
  const Reference& reference() const { return reference_; }
  const std::vector<Placed>& sets() const { return sets_; }
  /// The output of the last check, with its poison between the elements.
  const Tensor& output() const { return output_; }

 private:
  std::string judge_element(const Coordinates& at, int64_t offset, int64_t index,
                            const Tolerance& tolerance, double& worst);

  Problem problem_;
  Target target_;
  TrialOptions options_;
  Reference reference_;
  Inputs inputs_;
  Tensor output_;
  std::vector<Placed> sets_;
  std::uint64_t sample_one_in_;
  std::vector<Expected> expected_;  // Of the sampled outputs, in order; kept from check to check.
  std::size_t next_expected_ = 0;
};

}  // namespace shapejit::verify
