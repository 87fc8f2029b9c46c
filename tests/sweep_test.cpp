// shapejit verify, and the parts of it that only a fault brings into play.
#include <csignal>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#include "src/checking/sweep/shrink.hpp"
#include "src/checking/sweep/workers.hpp"
#include "tests/sweep.hpp"
#include "tests/tool.hpp"

namespace shapejit::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

/// From the error that lists them.
std::vector<std::string> fields_of(const std::string& operation) {
  try {
    return {Problem(operation + " zzzzzzzz=1").line()};
  } catch (const InvalidProblem& error) {
    const std::string message = error.what();
    return words_of(message.substr(message.find("it has ") + 7));
  }
}

TEST(RandomProblems, UseEveryFieldOfEveryOperation) {
  std::map<std::string, std::set<std::string>> used;
  Random random = seeded_random();
  for (int i = 0; i < 4000; ++i) {
    const Problem problem = random_problem(i % 2 == 0 ? "cpu" : "cuda:sm_90", random);
    const auto words = words_of(problem.line());
    // A Conv has several names, and only the transposed ones take all of its fields.
    const std::string operation = problem.as<Conv>() != nullptr ? "conv_transpose1d" : words[0];
    for (const std::string& word : words) used[operation].insert(word.substr(0, word.find('=')));
  }
  EXPECT_EQ(used.size(), std::variant_size_v<detail::WithOperations<std::variant>>);
  for (auto& [operation, fields] : used) {
    fields.insert("dtype");  // A gradient has only the default one.
    EXPECT_THAT(fields, testing::IsSupersetOf(fields_of(operation))) << operation;
  }
}

TEST(Shrinking, KeepsOnlyWhatTheFaultNeeds) {
  const auto in_a_tail = [](const Problem& problem) {
    const Gemm& gemm = *problem.as<Gemm>();
    return gemm.n > 16 && gemm.n % 16 == 3 && gemm.tb && gemm.m * gemm.k > 0;
  };
  EXPECT_EQ(sweep::shrunk("gemm m=70 n=291 k=500 tb=1 ldb=508 alpha=-0.75 batch=3 bias=1 act=gelu",
                          in_a_tail)
                .line(),
            "gemm m=1 n=19 k=1 tb=1");

  const auto has_a_row = [](const Problem& problem) {
    return problem.line().find(":row") != std::string::npos;
  };
  EXPECT_THAT(
      sweep::shrunk("gemm m=7 n=9 k=5 epilogue=exp(p)*acc-q operands=p:tensor,q:row", has_a_row)
          .line(),
      testing::EndsWith(" epilogue=acc+q operands=q:row"));

  const auto in_odd_groups = [](const Problem& problem) {
    const Conv2d& conv = *problem.as<Conv2d>();
    return conv.groups > 1 && conv.x.c / conv.groups == 5 && conv.x.n > 0;
  };
  EXPECT_EQ(sweep::shrunk("conv2d x=3x185x20x31 k=111 kernel=3x5 pad=1,2,0,4 groups=37 layout=nhwc",
                          in_odd_groups)
                .line(),
            "conv2d x=1x10x1x1 k=2 kernel=1x1 groups=2");
}

TEST(Workers, ACrashIsAFaultAndTheSweepGoesOn) {
  std::vector<std::string> faults;
  const sweep::Tally tally = sweep::Campaign{
      .rules = {},
      .count = 6,
      .check =
          [&](const sweep::Checker& checker, int64_t index) {
            const std::string fault = checker.check(Gemm{.m = index + 1, .n = 5, .k = 3});
            if (index == 2) raise(SIGKILL);
            return fault;
          },
      .on_fault =
          [&](const sweep::Fault& fault) {
            faults.push_back(fault.subject + ": " + fault.message);
            return true;
          }}.run();
  EXPECT_THAT(faults, ElementsAre("gemm m=3 n=5 k=3: Killed"));
  EXPECT_EQ(tally.trials, 6);
}

using Verify = ToolTest;

TEST_F(Verify, ASliceOfTheLongSweepPasses) {
  for (const char* target : {"cpu", "cpu:avx2", "cuda"}) {
    if (!absence_of(target).empty()) continue;
    const Outcome outcome =
        run(fmt::format("verify --target {} --problems 150 --most-compiled 2 --json", target));
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    EXPECT_EQ(outcome.json()["problems"], 150);
    EXPECT_EQ(outcome.json()["graphs"], 7);
    EXPECT_GT(outcome.json()["kernels"], 250);
  }
}

TEST_F(Verify, AGivenProblemGetsEveryPlanAndAFailureIsAManifestRow) {
  const std::string line = "conv2d x=1x16x9x9 k=16 kernel=3x3";
  EXPECT_EQ(run(fmt::format("verify '{}' --json", line)).json()["kernels"], plans(line).size());

  const Outcome outcome = run(fmt::format("verify '{0}' '{0} dtype=f16'", line));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("2 problems"));
  const std::vector<ManifestRow> rows = parse_manifest(outcome.out);
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0].problem.line(), line + " dtype=f16");
}

TEST_F(Verify, BadUsageAndMissingHardwareAreOneError) {
  EXPECT_EQ(run("verify --problems 0").status, 2);
  EXPECT_EQ(run("verify --seed -1").status, 2);
  EXPECT_EQ(run("verify --set dtype=f16").status, 2);
  EXPECT_EQ(run("verify 'gemm m=1 n=1 k=1' --problems 5").status, 2);
  const Outcome outcome = run("verify --target cuda:99");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1) << outcome.err;
}

}  // namespace
}  // namespace shapejit::test
