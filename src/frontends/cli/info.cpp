#include <fmt/core.h>

#include <filesystem>

#include "jit/cache/folder.hpp"
#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/device.hpp"
#include "src/frontends/cli/commands.hpp"

namespace shapejit::cli {
namespace {

void print(std::string_view name, std::string_view value) {
  fmt::print("{:<9} {}\n", name, value);
}

/// Prints what `probe` prints, or why it could not.
template <class Probe>
void print_or_explain(std::string_view name, const Probe& probe) {
  try {
    probe();
  } catch (const Error& error) {
    print(name, "unavailable: " + error.message());
  }
}

std::string describe_cache(const std::filesystem::path& folder) {
  if (folder.empty()) return "none; set SHAPEJIT_CACHE_DIR";
  const std::vector<cache::StoredFile> files = cache::list_files(folder);
  double bytes = 0;
  for (const cache::StoredFile& file : files) bytes += static_cast<double>(file.bytes);
  return fmt::format("{} ({} entries, {:.1f} MB)", folder.string(), files.size(),
                     bytes / (1 << 20));
}

}  // namespace

int info(const Arguments& arguments) {
  print("shapejit", version());
  print("llvm", SHAPEJIT_LLVM_VERSION);
  print_or_explain("nvrtc", [] { print("nvrtc", cuda::compiler_version()); });
  print_or_explain("cpu", [] { print("cpu", Target().architecture().name()); });
  print_or_explain("cuda", [] {
    int index = 0;
    for (const cuda::Device& device : cuda::devices()) {
      print(fmt::format("cuda:{}", index++), fmt::format("cuda:sm_{}, {}", device.sm, device.name));
    }
  });
  print("cache", describe_cache(Runtime(arguments.runtime).cache_dir()));
  return kDone;
}

}  // namespace shapejit::cli
