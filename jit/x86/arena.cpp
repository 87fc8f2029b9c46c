#include "jit/x86/arena.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <system_error>
#include <utility>

#include "jit/fork.hpp"
#include "jit/x86/perf_map.hpp"
#include "shapejit/error.hpp"

namespace shapejit::x86 {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kChunk = 1024 * kPage;

void protect(std::span<std::byte> pages, int protection) {
  if (mprotect(pages.data(), pages.size(), protection) == 0) return;
  if (errno == ENOMEM) throw std::bad_alloc();
  throw TargetUnavailable("target", "this process may not run generated code: mprotect: " +
                                        std::generic_category().message(errno));
}

/// Free pages have the protection of live ones, so that the kernel counts a chunk as one mapping.
class Arena {
 public:
  /// Never destroyed: kernels in static variables give their pages back at exit.
  static Arena& instance() {
    static auto* const arena = new Arena;
    return *arena;
  }

  std::span<std::byte> take(std::size_t size) {
    const std::scoped_lock lock(mutex_);
    auto fit = std::ranges::find_if(free_, [&](const auto& run) { return run.second >= size; });
    if (fit == free_.end()) fit = map_chunk(std::max(size, kChunk));
    const auto [begin, available] = *fit;
    free_.erase(fit);
    if (available > size) free_.emplace(begin + size, available - size);
    return {begin, size};
  }

  void give_back(std::span<std::byte> pages) {
    madvise(pages.data(), pages.size(), MADV_DONTNEED);
    const std::scoped_lock lock(mutex_);
    const auto run = free_.emplace(pages.data(), pages.size()).first;
    merge_with_next(run);
    if (run != free_.begin()) merge_with_next(std::prev(run));
  }

 private:
  using Runs = std::map<std::byte*, std::size_t>;

  Runs::iterator map_chunk(std::size_t size) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    auto* begin = static_cast<std::byte*>(memory);
    // Linux rejoins the parts of a mapping only if it was written to before it was first split.
    *static_cast<volatile std::byte*>(begin) = {};
    try {
      protect({begin, size}, PROT_READ | PROT_EXEC);
    } catch (...) {
      munmap(memory, size);
      throw;
    }
    return free_.emplace(begin, size).first;
  }

  void merge_with_next(Runs::iterator run) {
    const auto next = std::next(run);
    if (next == free_.end() || run->first + run->second != next->first) return;
    run->second += next->second;
    free_.erase(next);
  }

  ForkSafeMutex mutex_;
  Runs free_;
};

}  // namespace

CodeBlock::CodeBlock(std::size_t bytes)
    : pages_(Arena::instance().take((bytes / kPage + 1) * kPage)) {}

void CodeBlock::fill(std::span<const std::byte> code) {
  protect(pages_, PROT_READ | PROT_WRITE);
  std::memcpy(pages_.data(), code.data(), code.size());
  protect(pages_, PROT_READ | PROT_EXEC);
  PerfName::announce(pages_.first(code.size()));
}

CodeBlock::~CodeBlock() {
  if (!pages_.empty()) Arena::instance().give_back(pages_);
}

CodeBlock::CodeBlock(CodeBlock&& other) noexcept : pages_(std::exchange(other.pages_, {})) {}

CodeBlock& CodeBlock::operator=(CodeBlock&& other) noexcept {
  std::swap(pages_, other.pages_);
  return *this;
}

}  // namespace shapejit::x86
