// Random graphs, and what only the C++ form of a graph has. tests/python/test_graphs.py checks
// more.
#include <thread>

#include "src/checking/sweep/graphs.hpp"
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

class GraphSweep : public Sweep {};
RUN_ON_ALL_TARGETS(GraphSweep);

TEST_P(GraphSweep, RandomGraphs) {
  const Runtime runtime = diskless_runtime();
  for (int i = 0; i < (target().is_cuda() ? 40 : 300); ++i) {
    const sweep::GraphTrial graph = sweep::random_graph(target(), random);
    ASSERT_EQ(graph.check(runtime, target()), "") << graph.text();
  }
}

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

TEST(Weights, GraphsShareThemAndSeeARefresh) {
  float value = 1;
  std::vector<std::string> read;
  const Weights weights([&](std::string_view name, void* values, std::size_t bytes) {
    read.emplace_back(name);
    std::fill_n(static_cast<float*>(values), bytes / sizeof(float), value);
  });
  const auto compile = [&](const char* activation) {
    const std::string statements = fmt::format(R"(
        x = input shape=1x8
        W = constant shape=1x8
        sum = linear x=x w=w
        y = elementwise epilogue={}(sum)
        output y)",
                                               activation);
    return Graph(statements, weights).compile(diskless_runtime());
  };
  const auto result_of = [](const CompiledGraph& graph) {
    const std::vector<float> x(8, 1);
    float y = 0;
    const Buffer workspace = graph.make_workspace();
    graph({x.data()}, {&y}, {.workspace = workspace});
    return y;
  };
  const CompiledGraph first = compile("relu");
  const CompiledGraph second = compile("relu6");
  EXPECT_THAT(read, testing::ElementsAre("w"));
  value = 0.5;
  weights.refresh({"other"});
  EXPECT_EQ(result_of(first), 8);
  weights.refresh({"W"});
  EXPECT_EQ(result_of(first), 4);
  EXPECT_EQ(result_of(second), 4);
  expect_error<InvalidProblem>("", "from its Weights",
                               [&] { Graph("", weights).constant("w", {1}, DType::f32, &value); });
}

TEST(GraphCall, AProfileTimesEachKernelAndLeavesTheResult) {
  const std::vector<float> x = {1, 3, 0, 0, 0, 0, 0, 0};
  std::vector<float> y(8);
  const auto times = Graph(kCentred).compile(diskless_runtime()).profile({x.data()}, {y.data()});
  ASSERT_EQ(times.size(), 2);
  EXPECT_EQ(times[0].name, "mean");
  EXPECT_NE(times[0].kernel.problem().as<Reduce>(), nullptr);
  EXPECT_GT(times[1].seconds, 0);
  EXPECT_EQ(y[1], 1);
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
