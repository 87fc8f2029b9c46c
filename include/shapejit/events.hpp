// What a Runtime tells of its work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace shapejit {

/// Its texts live only during the call that it is passed to.
struct Event {
  /// Later releases may add kinds.
  enum class Kind : std::uint8_t {
    memory_hit,
    disk_hit,
    emitted,   ///< x86 code was written, with no compiler. That is not a miss.
    miss,      ///< A compiler is needed. `compiled` or `failed` follows, unless compiling is off.
    compiled,  ///< Also for each candidate of a tuning.
    generic,   ///< A generic kernel was handed out.
    failed,    ///< A build failed, or a file could not be written.
  };

  Kind kind;
  std::string_view problem;   ///< The normalized line.
  std::string_view target;    ///< The architecture.
  double seconds = 0;         ///< What a disk hit, emitting or compiling took.
  std::string_view detail{};  ///< The plan, or the cause of a failure.
};

/// Totals since a Runtime was made. Each of the first seven counts a kind of Event.
struct Counters {
  std::uint64_t memory_hits = 0;
  std::uint64_t disk_hits = 0;
  std::uint64_t emitted = 0;
  std::uint64_t misses = 0;
  std::uint64_t compiled = 0;
  std::uint64_t generic = 0;
  std::uint64_t failed = 0;
  double compile_seconds = 0;
  std::uint64_t memory_evictions = 0;
  std::uint64_t disk_evictions = 0;
  std::size_t memory_bytes = 0;  ///< What counts towards the memory limit now.
};

}  // namespace shapejit
