// Opening NVRTC and the driver. A process opens each once, so every test has a fresh one.
#include <dlfcn.h>

#include "jit/nvrtc/compiler.hpp"
#include "tests/tool.hpp"

namespace shapejit::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCopy = "transpose shape=64x64";

fs::path fake_driver() {
  return fs::read_symlink("/proc/self/exe").replace_filename("fake_driver/libcuda.so.1");
}

class Loading : public ToolTest {
 protected:
  /// Runs the tool over tests/fake_driver.
  Outcome run_on_old_driver(std::string_view arguments, std::string_view variables = "") const {
    return run(arguments, fmt::format(R"(LD_LIBRARY_PATH="{}:$LD_LIBRARY_PATH" {})",
                                      fake_driver().parent_path().string(), variables));
  }

  /// The files of the NVRTC that this process has opened.
  static std::vector<fs::path> nvrtc_files() {
    cuda::compile("", {}, 80, nullptr);
    std::vector<fs::path> files;
    std::istringstream maps(read_file("/proc/self/maps"));
    for (std::string word; maps >> word;) {
      if (word.find("/libnvrtc") != std::string::npos) files.emplace_back(word);
    }
    return files;
  }
};

TEST_F(Loading, ADriverOfCuda12Point0IsEnough) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  EXPECT_THAT(run_on_old_driver("info").out, HasSubstr("cuda:1"));
}

TEST_F(Loading, CodeThatAnOlderDriverRefusesIsBlamedOnNvrtc) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  EXPECT_THAT(
      run_on_old_driver(fmt::format("bench '{}' --target cuda", kCopy), "REFUSE_CUBINS=1").err,
      HasSubstr("is newer than the NVIDIA driver, which runs CUDA 12.0"));
}

// As in NVIDIA's wheels, whose folder is on no search path.
TEST_F(Loading, NvrtcGetsTheBuiltinsThatLieBesideIt) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  const std::string version = cuda::compiler_version().substr(std::string_view("NVRTC ").size());
  const fs::path builtins = folder / ("libnvrtc-builtins.so." + version);
  for (const fs::path& file : nvrtc_files()) {
    const bool is_builtins = file.filename().string().starts_with("libnvrtc-builtins");
    fs::copy_file(file, is_builtins ? builtins : folder / "nvrtc.so",
                  fs::copy_options::skip_existing);
  }
  const Outcome outcome = run(fmt::format("prewarm '{}' --target cuda:sm_80", kCopy),
                              R"(LD_DEBUG=libs SHAPEJIT_NVRTC="$DIR/nvrtc.so")");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("calling init: " + builtins.string()));
}

void call_on_streams_of_two_gpus() {
  const Kernel kernel = diskless_runtime().compile(kCopy, "cuda:0");
  alignas(16) std::array<float, 8> memory{};
  for (const std::intptr_t gpu : {0, 1}) {
    try {
      kernel({.x = memory.data(), .y = &memory[4]}, {.stream = std::bit_cast<void*>(gpu + 1)});
      fmt::print(stderr, "{}: queued. ", gpu);
    } catch (const InvalidArgument& error) {
      fmt::print(stderr, "{}: {}", gpu, error.what());
    }
  }
  std::exit(0);
}

TEST(LoadingDeathTest, AStreamOfAnotherGpuIsRefused) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // The child runs this body anew, and looking for NVRTC would open a real driver.
  if (testing::internal::InDeathTestChild()) dlopen(fake_driver().c_str(), RTLD_NOW);
  SKIP_IF_ABSENT(absence_of_nvrtc());
  EXPECT_EXIT(call_on_streams_of_two_gpus(), testing::ExitedWithCode(0),
              "0: queued. 1: stream: belongs to cuda:1, and the kernel is for cuda:0");
}

}  // namespace
}  // namespace shapejit::test
