#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace shapejit::x86 {

/// While one lives, the code that its thread places in the arena is listed under its name in
/// /tmp/perf-PID.map, where perf looks for the symbols of generated code.
class PerfName {
 public:
  /// An empty name lists nothing. The text must outlive this object.
  explicit PerfName(std::string_view name);
  ~PerfName();
  PerfName(const PerfName&) = delete;
  PerfName& operator=(const PerfName&) = delete;

  static void announce(std::span<const std::byte> code);

 private:
  std::string_view outer_;
};

}  // namespace shapejit::x86
