#include "tests/support.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "jit/nvrtc/compiler.hpp"
#include "jit/x86/isa.hpp"
#include "src/checking/verify/memory.hpp"

namespace shapejit::test {
namespace {

std::string absence_in(const std::function<void()>& probe) {
  try {
    probe();
    return {};
  } catch (const TargetUnavailable& error) {
    return error.message();
  }
}

}  // namespace

std::string absence_of(const Target& target) {
  if (target.name() == "cpu:avx512" && !x86::host_has(x86::Isa::avx512))
    return "this CPU lacks AVX-512";
  return absence_in([&] { verify::device_of(target); });
}

std::string absence_of_nvrtc() {
  return absence_in([] { cuda::compiler_version(); });
}

TempDir::TempDir() {
  std::string name = std::filesystem::temp_directory_path() / "shapejit-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::vector<std::filesystem::path> TempDir::files() const {
  std::vector<std::filesystem::path> found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
    if (entry.is_regular_file()) found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

bool passes_in_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      _exit(body() ? 0 : 1);
    } catch (const std::exception& error) {
      fmt::print(stderr, "in the child: {}\n", error.what());
      _exit(1);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace shapejit::test
