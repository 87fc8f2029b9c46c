// Prints the table of errors in docs/expressions.md. The arguments are targets.
#include <fmt/format.h>

#include <span>

#include "src/checking/sweep/function_errors.hpp"

int main(int argc, char** argv) try {
  using namespace shapejit;
  constexpr std::int64_t kPoints = 1 << 21;
  const Runtime runtime({.cache_dir = ""});
  for (const expression::Function& function : expression::functions()) {
    fmt::print("{:12}", function.name);
    for (const Target target : std::span(argv + 1, argc - 1)) {
      for (const DType dtype : {DType::f32, target.is_cuda() ? DType::f16 : DType::f64}) {
        const sweep::FunctionError error =
            sweep::measure(function, dtype, runtime, target, kPoints);
        fmt::print(" {:5.1f}{} {}", error.worst, error.is_absolute ? "*" : " ", error.fault);
      }
    }
    fmt::print("\n");
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
