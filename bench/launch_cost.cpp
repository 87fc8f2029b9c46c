// What a CUDA kernel costs the host: to compile, and to call beside a bare launch.
//   shapejit-launch-cost MANIFEST [FIELD=VALUE]...
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/device.hpp"
#include "jit/nvrtc/driver.hpp"
#include "shapejit/shapejit.hpp"
#include "src/checking/verify/timing.hpp"

namespace shapejit::bench {
namespace {

double seconds_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Few enough launches that the driver's queue never fills.
verify::Timer queueing_timer(const verify::Launch& launch, CUstream stream) {
  return [=] {
    constexpr int kLaunches = 100;
    SHAPEJIT_CU(cuStreamSynchronize, stream);
    return seconds_of([&] {
             for (int i = 0; i < kLaunches; ++i) launch(stream);
           }) /
           kLaunches;
  };
}

verify::Launch bare_launch() {
  const std::string cubin = cuda::compile("extern \"C\" __global__ void nothing(void*) {}", {},
                                          cuda::devices().front().sm, nullptr);
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  CUfunction function = nullptr;
  SHAPEJIT_CU(cuLibraryLoadData, &library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  SHAPEJIT_CU(cuLibraryGetKernel, &kernel, library, "nothing");
  SHAPEJIT_CU(cuKernelGetFunction, &function, kernel);
  return [function](void* stream) {
    const CUlaunchConfig config{1, 1, 1, 32, 1, 1, 0, static_cast<CUstream>(stream), nullptr, 0};
    void* argument = static_cast<void*>(&stream);
    SHAPEJIT_CU(cuLaunchKernelEx, &config, function, &argument, nullptr);
  };
}

void report(std::string_view what, std::vector<double> seconds, double scale,
            std::string_view unit) {
  std::ranges::sort(seconds);
  fmt::print("{}: {:.2f} {} at the median row, and {:.2f} at the worst\n", what,
             seconds.at(seconds.size() / 2) * scale, unit, seconds.back() * scale);
}

void run(const std::vector<ManifestRow>& rows) {
  const cuda::ContextScope scope(0);
  CUstream stream = nullptr;
  SHAPEJIT_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  const verify::Timer bare = queueing_timer(bare_launch(), stream);
  const Runtime runtime({.cache_dir = ""});
  std::vector<double> compiles;
  std::vector<double> extras;
  for (const ManifestRow& row : rows) {
    compiles.push_back(seconds_of([&] { runtime.compile(row.problem, "cuda"); }));
    const verify::Trial trial(row.problem, "cuda");
    const verify::Launch launch = trial.bind(runtime.compile(row.problem, "cuda"));
    const auto seconds = verify::median_seconds({queueing_timer(launch, stream), bare}, 21);
    SHAPEJIT_CU(cuStreamSynchronize, stream);
    extras.push_back(seconds[0] - seconds[1]);
  }
  report("A cold compile", compiles, 1, "s");
  report("A call, beyond a bare launch", extras, 1e6, "us");
}

}  // namespace
}  // namespace shapejit::bench

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::invalid_argument("usage: MANIFEST [FIELD=VALUE]...");
    shapejit::bench::run(shapejit::read_manifest(argv[1], {argv + 2, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shapejit-launch-cost: %s\n", error.what());
    return 2;
  }
}
