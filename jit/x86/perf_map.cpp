#include "jit/x86/perf_map.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

namespace shapejit::x86 {
namespace {

thread_local std::string_view current_name;

}  // namespace

PerfName::PerfName(std::string_view name) : outer_(std::exchange(current_name, name)) {}

PerfName::~PerfName() {
  current_name = outer_;
}

void PerfName::announce(std::span<const std::byte> code) {
  if (current_name.empty()) return;
  const std::string line =
      fmt::format("{:x} {:x} shapejit {}\n", reinterpret_cast<std::uintptr_t>(code.data()),
                  code.size(), current_name);
  const int file = open(fmt::format("/tmp/perf-{}.map", getpid()).c_str(),
                        O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644);
  if (file < 0) return;
  [[maybe_unused]] const auto written = write(file, line.data(), line.size());
  close(file);
}

}  // namespace shapejit::x86
