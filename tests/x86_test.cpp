#include <fstream>

#include "templates/x86/winograd_matrices.hpp"
#include "tests/support.hpp"

namespace shapejit::test {
namespace {

struct Mappings {
  Mappings() {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      const std::string permissions = line.substr(line.find(' ') + 1, 3);
      if (permissions == "rwx") ++writable_and_executable;
      if (permissions[2] == 'x') ++executable;
      ++all;
    }
  }

  int all = 0;
  int executable = 0;
  int writable_and_executable = 0;
};

Gemm numbered_product(int number) {
  return {.m = 1, .n = 1, .k = 1, .alpha = static_cast<double>(number)};
}

TEST(CodeArena, ManyKernelsShareFewMappingsAndNoneIsWritable) {
  const Runtime runtime({.cache_dir = "", .memory_limit = 0});
  const Mappings before;
  std::vector<Kernel> kernels;
  kernels.reserve(70'000);
  for (int i = 0; i < 70'000; ++i) kernels.push_back(runtime.compile(numbered_product(i)));
  const TempDir folder;
  const Runtime reloading({.cache_dir = folder.path(), .memory_limit = 0});
  for (int i = 0; i < 1000; ++i) kernels.push_back(reloading.compile("transpose shape=3x1024"));
  const Mappings after;
  EXPECT_LT(after.executable - before.executable, 200);
  EXPECT_LT(after.all - before.all, 500);
  EXPECT_EQ(after.writable_and_executable, 0);

  // Freed pages are reused, without harm to their neighbours.
  for (int i = 0; i < 70'000; i += 2) kernels[i] = runtime.compile(numbered_product(-i));
  EXPECT_LE(Mappings().executable, after.executable + 2);
  const float one = 1;
  for (int i = 0; i < 70'000; ++i) {
    float product = 0;
    kernels[i]({.a = &one, .b = &one, .c = &product});
    ASSERT_EQ(product, i % 2 == 0 ? -i : i);
  }
}

// Output i must weigh tap j times input k by 1 if k = i + j, and by 0 otherwise.
TEST(WinogradMatrices, ComputeExactlyACorrelation) {
  for (const auto& [outputs, taps] : {std::pair(2, 3), {4, 3}, {5, 3}, {6, 3}, {4, 2}, {5, 2}}) {
    const x86::WinogradMatrices matrices(outputs, taps);
    const int patch = outputs + taps - 1;
    for (int triple = 0; triple < outputs * taps * patch; ++triple) {
      const int i = triple % outputs;
      const int j = triple / outputs % taps;
      const int k = triple / outputs / taps;
      x86::Fraction rest = k == i + j ? 1 : 0;
      for (int point = 0; point < patch; ++point) {
        rest =
            rest - matrices.output[i][point] * matrices.filter[point][j] * matrices.input[point][k];
      }
      EXPECT_TRUE(rest == 0) << outputs << ": " << i << " " << j << " " << k;
    }
  }
}

}  // namespace
}  // namespace shapejit::test
