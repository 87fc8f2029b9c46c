// Statements are refused with a typed error, or they round-trip and the graph can be planned.
#include "shapejit/shapejit.hpp"
#include "tests/fuzz/fuzz.hpp"

void shapejit::fuzz::take(std::string_view input) {
  Graph graph;
  try {
    graph.add(input);
  } catch (const InvalidProblem&) {
    return;
  }
  expect_equal(Graph(graph.text()).text(), graph.text());
  for (const char* target : {"cpu:avx2", "cuda:sm_90"}) {
    try {
      graph.kernels(target);
    } catch (const InvalidProblem&) {      // NOLINT(bugprone-empty-catch): a proper answer.
    } catch (const UnsupportedProblem&) {  // NOLINT(bugprone-empty-catch): likewise.
    }
  }
}
