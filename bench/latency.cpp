// Measures the time from a shape that a Runtime has never seen to its handle.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "shapejit/shapejit.hpp"
#include "src/checking/verify/median.hpp"

namespace {

double microseconds_to_compile(const shapejit::Problem& problem) {
  const shapejit::Runtime runtime({.cache_dir = ""});
  const auto start = std::chrono::steady_clock::now();
  const shapejit::Kernel kernel = runtime.compile(problem);
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

using shapejit::verify::median;

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    fmt::print(stderr, "usage: shapejit-latency MANIFEST [FIELD=VALUE]...\n");
    return 2;
  }
  try {
    std::vector<double> rows;
    for (const auto& row : shapejit::read_manifest(argv[1], {argv + 2, argv + argc})) {
      std::vector<double> samples(15);
      for (double& sample : samples) sample = microseconds_to_compile(row.problem);
      rows.push_back(median(samples));
    }
    if (rows.empty()) return 0;
    fmt::print("{}: a new shape takes {:.0f} us at the median row, and {:.0f} us at the worst\n",
               argv[1], median(rows), std::ranges::max(rows));
  } catch (const shapejit::Error& error) {
    fmt::print(stderr, "shapejit-latency: {}\n", error.what());
    return 1;
  }
}
