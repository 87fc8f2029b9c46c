// An expression is refused with a typed error, or it round-trips and a kernel computes what the
// reference's own parser reads in it. Text after a '|' declares its operands.
#include "shapejit/shapejit.hpp"
#include "src/checking/verify/trial.hpp"
#include "tests/fuzz/fuzz.hpp"

void shapejit::fuzz::take(std::string_view input) {
  static const Runtime runtime({.cache_dir = "", .memory_limit = 1 << 20, .threads = 1});
  const std::size_t bar = input.find('|');
  std::optional<Problem> problem;
  try {
    problem = Problem("elementwise shape=3x5")
                  .with_epilogue(input.substr(0, bar),
                                 bar != std::string_view::npos ? input.substr(bar + 1) : "");
  } catch (const InvalidProblem&) {
    return;
  }
  expect_equal(Problem(problem->line()).line(), problem->line());
  const std::string normal = problem->normalized().line();
  expect_equal(Problem(normal).normalized().line(), normal);
  try {
    plans(*problem, "cuda:sm_90");
  } catch (const UnsupportedProblem&) {
    return;
  }

  constexpr std::int64_t kLongestStride = 1000;
  for (const OperandInfo& operand : problem->operands()) {
    for (const std::int64_t stride : operand.strides) {
      if (std::abs(stride) > kLongestStride) return;
    }
  }
  expect_equal(verify::Trial(*problem, "cpu").check(runtime.compile(*problem)).failure, "");
}
