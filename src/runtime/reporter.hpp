#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "jit/files.hpp"
#include "src/runtime/request.hpp"
#include "src/runtime/settings.hpp"

namespace shapejit {

/// Takes a Runtime's events to its counters, its log and its callback. Thread-safe.
class Reporter {
 public:
  /// Throws InvalidArgument if the log cannot be opened.
  explicit Reporter(const Settings& settings);

  /// Whether anything but the counters takes events.
  bool is_heard() const { return log_ || callback_; }

  void report(Event::Kind kind, const Subject& subject, double seconds = 0,
              std::string_view detail = {});
  /// Without counting the event.
  void tell(Event::Kind kind, const Subject& subject, double seconds,
            std::string_view detail) const;
  void count_disk_evictions(int count) { disk_evictions_ += count; }

  /// All but what the memory cache counts itself.
  Counters counters() const;

 private:
  static constexpr std::array kNames = {"memory-hit", "disk-hit", "emitted", "miss",
                                        "compiled",   "generic",  "failed"};

  std::optional<AppendedFile> log_;
  std::function<void(const Event&)> callback_;
  std::array<std::atomic<std::uint64_t>, kNames.size()> counts_{};
  std::atomic<double> compile_seconds_ = 0;
  std::atomic<std::uint64_t> disk_evictions_ = 0;
};

}  // namespace shapejit
