#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

using testing::HasSubstr, testing::Not;

class EinsumSweep : public Sweep {};
RUN_ON_ALL_TARGETS(EinsumSweep);

TEST_P(EinsumSweep, RandomProblems) {
  std::vector<Problem> problems;
  while (problems.size() < 16)
    problems.push_back(sweep::drawer_of<Einsum>().draw(target(), random));
  check(problems, 1);
}

TEST_P(EinsumSweep, LoopsAndEachTranspose) {
  for (const char* word :
       {"looped", "first_transposed", "second_transposed", "result_transposed", "exchanged"})
    check_some_plans_with(word, {"einsum indices=aibk,kcj->iacbj a=3x4x5x9 b=9x2x7 dtype=f64"}, 1);
}

TEST_P(EinsumSweep, PartialSums) {
  if (target().is_cuda()) GTEST_SKIP() << "only a CPU has such plans";
  check_some_plans_with("summed",
                        {"einsum indices=mf,mafe->ea a=5x7 b=5x3x7x9 dtype=f64",
                         "einsum indices=mnafg,gmenf->ae a=70x58x3x2x2 b=2x70x5x58x2",
                         "einsum indices=imef,maef->ia a=3x4x5x6 b=4x7x5x6 c_strides=9,1"},
                        2);
}

TEST(EinsumPlans, TransposeOnlyWhereThatPays) {
  const auto plan_of = [](const char* fields) {
    return plans(fmt::format("einsum dtype=f64 {}", fields), "cpu:avx2").front().name;
  };
  EXPECT_THAT(plan_of("indices=ij,ekjl->ekil a=8x8 b=4096x8x8x8"), Not(HasSubstr("transposed")));
  EXPECT_THAT(plan_of("indices=abcd,ijcd->ijab a=40x40x40x40 b=10x10x40x40"),
              Not(HasSubstr("transposed")));
  EXPECT_THAT(plan_of("indices=mf,mafe->ae a=10x40 b=10x40x40x40"), Not(HasSubstr("transposed")));
  EXPECT_THAT(plan_of("indices=abcd,ebfd->afce a=20x20x20x20 b=20x20x20x20"),
              HasSubstr("transposed"));
}

TEST(EinsumLines, LettersAreRenamedInOrder) {
  EXPECT_EQ(Problem("einsum indices=XJ,jk->kx a=2x3 b=3x4 a_strides=3,1").normalized().line(),
            "einsum indices=ab,bc->ca a=2x3 b=3x4");
}

TEST(EinsumLines, BadOnesAreRefusedByField) {
  const std::array<const char*, 3> cases[] = {
      {"indices=ij,jk", "indices", "as in ij,jk->ik"},
      {"indices=ij,jk,kl->il", "indices", "as in ij,jk->ik"},
      {"indices=i1,1k->ik", "indices", "from a to z"},
      {"indices=ij,jk->iz", "indices", "neither factor"},
      {"indices=ij,jk->ii", "indices", "twice"},
      {"indices=ijl,jk->ik", "a", "has 2 axes"},
      {"indices=ij,kj->ik", "b", "j is 4 here, and 3 before"},
      {"indices=ij,jk->ik c_strides=1,1", "c_strides", "overlaps itself"},
      {"indices=ij,jk->ik dtype=s8", "dtype", "a float"}};
  for (const auto& [fields, field, words] : cases) {
    const std::string line = fmt::format("einsum a=2x3 b=3x4 {}", fields);
    expect_error<InvalidProblem>(field, words, [&] { static_cast<void>(Problem(line)); });
  }
}

}  // namespace
}  // namespace shapejit::test
