#include "jit/nvrtc/compiler.hpp"

#include <nvrtc.h>

#include <cstdlib>
#include <memory>
#include <vector>

#include "jit/compiler_scope.hpp"
#include "jit/nvrtc/driver.hpp"
#include "jit/nvrtc/ptx_repair.hpp"

namespace shapejit::cuda {
namespace {

std::vector<std::string> library_files() {
  const char* chosen = secure_getenv("SHAPEJIT_NVRTC");
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  // The build's own comes first, unless the driver is too old for its code.
  const int first = std::min(CUDA_VERSION / 1000, driver_version().value_or(Version(13, 0)).first);
  if (first >= 13) return {"libnvrtc.so.13", "libnvrtc.so.12"};
  return {"libnvrtc.so.12", "libnvrtc.so.13"};
}

struct Nvrtc {
  Nvrtc() {
    nvrtcVersion(&version.first, &version.second);
    // NVRTC asks for this by name, and NVIDIA's wheels put it on no search path.
    library.open_neighbour(
        fmt::format("libnvrtc-builtins.so.{}.{}", version.first, version.second));
  }

  Version version;
  SharedLibrary library{library_files(), "NVRTC",
                        "install it, set SHAPEJIT_NVRTC to its path, or bring a prewarmed cache"};
  SHAPEJIT_IMPORT(nvrtcVersion);
  SHAPEJIT_IMPORT(nvrtcGetErrorString);
  SHAPEJIT_IMPORT(nvrtcCreateProgram);
  SHAPEJIT_IMPORT(nvrtcDestroyProgram);
  SHAPEJIT_IMPORT(nvrtcCompileProgram);
  SHAPEJIT_IMPORT(nvrtcGetProgramLogSize);
  SHAPEJIT_IMPORT(nvrtcGetProgramLog);
  SHAPEJIT_IMPORT(nvrtcGetCUBINSize);
  SHAPEJIT_IMPORT(nvrtcGetCUBIN);
  SHAPEJIT_IMPORT(nvrtcGetPTXSize);
  SHAPEJIT_IMPORT(nvrtcGetPTX);
};

const Nvrtc& nvrtc() {
  static const Nvrtc api;
  return api;
}

void check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  throw CompileError("", fmt::format("NVRTC failed: {}", nvrtc().nvrtcGetErrorString(result)));
}

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

/// NVRTC counts a text's terminator in its size.
std::string text(std::string bytes) {
  while (bytes.ends_with('\0')) bytes.pop_back();
  return bytes;
}

struct Compiled {
  std::string ptx, log, cubin;
};

Compiled run_nvrtc(const std::string& source, std::span<const EmbeddedFile> headers, int sm,
                   bool logs_registers) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> contents;
  for (const EmbeddedFile& header : headers) {
    names.push_back(header.name.data());
    contents.push_back(header.content.data());
  }
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu",
                               static_cast<int>(names.size()), contents.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);

  // wgmma exists only in sm_90a, which every sm_90 device runs.
  const std::string architecture = fmt::format("-arch=sm_{}{}", sm, sm == 90 ? "a" : "");
  // Warning 177 is about unused variables, and no kernel uses all of its prelude.
  std::vector<const char*> flags = {architecture.c_str(), "-std=c++17", "--diag-suppress=177"};
  if (api.version >= Version(12, 4)) flags.push_back("--minimal");
  // It would raise the whole process's limit while it compiles.
  flags.push_back("--modify-stack-limit=false");
  // Its own cache would start the CUDA driver, and keep a second copy of ours.
  if (api.version >= Version(12, 9)) flags.push_back("--no-cache");
  if (logs_registers) flags.push_back("--ptxas-options=-v");
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
  const std::string log = text(fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog));
  if (result != NVRTC_SUCCESS) {
    throw CompileError("", fmt::format("{} failed for sm_{}: {}", compiler_version(), sm, log));
  }
  return {text(fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)), log,
          fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)};
}

/// NVRTC takes no PTX, but passes on the text of an asm statement. So the module goes between two
/// empty kernels: it closes the first, and opens the second.
std::string as_source(std::string_view ptx) {
  const std::string_view module = ptx.substr(ptx.find('\n', ptx.find(".address_size")));
  return fmt::format("extern \"C\" __global__ void shapejit_before() {{ asm volatile({:?}); }}",
                     fmt::format("ret; }} {} .entry shapejit_after() {{", module));
}

}  // namespace

std::string compiler_version() {
  const CompilerScope scope;
  const auto [major, minor] = nvrtc().version;
  return fmt::format("NVRTC {}.{}", major, minor);
}

std::string compile(const std::string& source, std::span<const EmbeddedFile> headers, int sm,
                    Listings* listings) {
  const CompilerScope scope;
  Compiled compiled = run_nvrtc(source, headers, sm, listings != nullptr);
  if (const std::optional<std::string> ptx = repaired(compiled.ptx)) {
    compiled = run_nvrtc(as_source(*ptx), {}, sm, listings != nullptr);
    compiled.ptx = *ptx;
  }
  if (listings != nullptr) {
    listings->push_back({"kernel.cu", source});
    for (const EmbeddedFile& header : headers) {
      listings->push_back({std::string(header.name), std::string(header.content)});
    }
    listings->push_back({"kernel.ptx", compiled.ptx});
    listings->push_back({"kernel.log", compiled.log});
    listings->push_back({"kernel.cubin", compiled.cubin});
  }
  return compiled.cubin;
}

}  // namespace shapejit::cuda
