#pragma once

#include <xmmintrin.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "shapejit/executor.hpp"

namespace shapejit {

/// The threads of one CPU call, and their scratch memory.
struct Team {
  static constexpr std::size_t kScratchAlignment = 64;

  Executor* executor;
  int threads;
  std::byte* scratch;
  std::size_t scratch_stride;

  /// Footprint::common_bytes, after the threads' own.
  std::byte* common() const { return scratch + threads * scratch_stride; }

  /// Gives each thread one range of the items: work(begin, end, scratch). An item's result must
  /// not depend on its range, so that every thread count gives the same bits.
  template <class Work>
  void share(std::int64_t items, const Work& work) const {
    const int parts = static_cast<int>(std::min<std::int64_t>(threads, items));
    if (parts <= 1) {
      if (parts == 1) work(0, items, scratch);
      return;
    }
    // Every thread takes on the caller's treatment of denormals.
    const unsigned callers_mode = _mm_getcsr();
    const auto part = [&](int index) {
      const unsigned own_mode = _mm_getcsr();
      _mm_setcsr(callers_mode);
      const auto edge = [&](int i) { return items / parts * i + items % parts * i / parts; };
      work(edge(index), edge(index + 1), scratch + index * scratch_stride);
      _mm_setcsr(own_mode);
    };
    using Part = decltype(part);
    executor->run(
        parts, [](const void* context, int index) { (*static_cast<Part*>(context))(index); },
        &part);
  }
};

/// Waking a thread takes a few microseconds, so each should get well more work than that.
constexpr double kLeastSecondsPerThread = 10e-6;

inline int useful_threads(double estimated_seconds, std::int64_t items) {
  const double most =
      std::min(estimated_seconds / kLeastSecondsPerThread, static_cast<double>(items));
  return static_cast<int>(std::clamp(most, 1.0, 65536.0));
}

}  // namespace shapejit
