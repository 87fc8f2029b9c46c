// Stands in for this folder's other sources in a build that found no CUDA toolkit.
#include "jit/nvrtc/borrowed_memory.hpp"
#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/device.hpp"
#include "jit/nvrtc/function.hpp"
#include "jit/nvrtc/graph.hpp"
#include "shapejit/error.hpp"

namespace shapejit::cuda {
namespace {

[[noreturn]] void refuse() {
  throw TargetUnavailable("target", "this build is CPU-only; install the CUDA toolkit and rebuild");
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter,readability-convert-member-functions-to-static)
// clang-format off
std::string compiler_version() { refuse(); }
std::string compile(const std::string&, std::span<const EmbeddedFile>, int, Listings*) { refuse(); }
const std::vector<Device>& devices() { refuse(); }
int current_device() { refuse(); }
std::shared_ptr<void> allocate(int, std::size_t) { refuse(); }
std::shared_ptr<std::span<std::byte>> allocate_guarded(int, std::size_t) { refuse(); }
void copy(int, void*, const void*, std::size_t, void*) { refuse(); }
bool is_device_memory(int, const void*) { refuse(); }
void check_not_capturing(int, void*) { refuse(); }
void wait(int, void*) { refuse(); }
std::shared_ptr<void> make_stream(int) { refuse(); }
Enqueue capture_graph(int, const Enqueue&) { refuse(); }
std::function<double()> capture_timed_graph(int, const Enqueue&) { refuse(); }
BorrowedMemory::BorrowedMemory(int device, std::size_t, void* stream) : device_(device), stream_(stream) { refuse(); }
BorrowedMemory::~BorrowedMemory() = default;
Function::Function(int, const std::string&, std::string_view, const char*, const LaunchShape& shape) : shape_(shape) { refuse(); }
Function Function::sibling(const char*, const LaunchShape&) const { refuse(); }
void Function::launch(std::span<const Argument>, void*) const { refuse(); }
void Function::launch(Extents, Extents, void**, void*) const { refuse(); }
// clang-format on
// NOLINTEND(readability-named-parameter,readability-convert-member-functions-to-static)

}  // namespace shapejit::cuda
