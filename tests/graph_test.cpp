// What only the C++ form of a graph has. tests/python/test_graphs.py checks the results.
#include <thread>

#include "tests/support.hpp"

namespace shapejit::test {
namespace {

constexpr const char* kCentred = R"(
    vary 4
    x = input shape=?x2
    mean = reduce x=x kind=mean
    y = elementwise epilogue=x-mean
    output y)";

TEST(GraphCall, AWrongOneIsRefusedAndWritesNothing) {
  const CompiledGraph graph = Graph(kCentred).compile(diskless_runtime());
  const Buffer workspace = graph.make_workspace();
  const std::vector<float> x(8, 1);
  std::vector<float> y(8, -1);
  const CallOptions options{.workspace = workspace};
  expect_error<InvalidArgument>("inputs", "has 1, and 2",
                                [&] { graph({x.data(), x.data()}, {y.data()}, options); });
  expect_error<InvalidArgument>("x", "is missing", [&] { graph({nullptr}, {y.data()}, options); });
  expect_error<InvalidArgument>("y", "also an input",
                                [&] { graph({y.data()}, {y.data()}, options); });
  expect_error<InvalidArgument>("workspace", "bytes are needed",
                                [&] { graph({x.data()}, {y.data()}, {}); });
  expect_error<InvalidArgument>("extent", "at least 1", [&] { graph.at(0); });
  EXPECT_THAT(y, testing::Each(-1));
}

TEST(GraphCall, ThreadsUseOneHandleAtSeveralExtents) {
  const CompiledGraph graph = Graph(kCentred).compile(diskless_runtime());
  const auto sweep = [&] {
    for (int64_t rows = 1; rows < 100; ++rows) {
      std::vector<float> x(2 * rows);
      std::vector<float> y(x.size());
      for (int64_t row = 0; row < rows; ++row) x[2 * row] = static_cast<float>(2 * row);
      const Buffer workspace = graph.at(rows).make_workspace();
      graph({x.data()}, {y.data()}, {.workspace = workspace, .extent = rows});
      EXPECT_EQ(y.back(), static_cast<float>(1 - rows));
    }
  };
  const std::jthread other(sweep);
  sweep();
}

TEST(Graph, ItsTextMakesTheSameKernels) {
  const Graph graph(kCentred);
  const std::vector<ManifestRow> again = Graph(graph.text()).kernels();
  ASSERT_EQ(again.size(), 2);
  for (std::size_t i = 0; const ManifestRow& row : graph.kernels())
    EXPECT_EQ(row.problem.line(), again[i++].problem.line());
}

}  // namespace
}  // namespace shapejit::test
