#include "src/runtime/reporter.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace shapejit {

Reporter::Reporter(const Settings& settings) : callback_(settings.on_event) {
  try {
    if (settings.log == "stderr") {
      log_.emplace();
    } else if (!settings.log.empty()) {
      log_.emplace(settings.log);
    }
  } catch (const std::system_error& error) {
    throw InvalidArgument("log", error.what());
  }
}

void Reporter::report(Event::Kind kind, const Subject& subject, double seconds,
                      std::string_view detail) {
  ++counts_[static_cast<std::size_t>(kind)];
  if (kind == Event::Kind::compiled) compile_seconds_ += seconds;
  tell(kind, subject, seconds, detail);
}

void Reporter::tell(Event::Kind kind, const Subject& subject, double seconds,
                    std::string_view detail) const {
  if (!is_heard()) return;
  const std::string target = subject.machine.architecture.name();
  if (log_) {
    std::string line = fmt::format("shapejit: {:<10} {:>9.3f} ms {} {}{}{}",
                                   kNames[static_cast<std::size_t>(kind)], seconds * 1e3, target,
                                   subject.line, detail.empty() ? "" : "  # ", detail);
    std::ranges::replace(line, '\n', ' ');
    // A log that cannot be written has nowhere to say so.
    std::ignore = log_->append(line + '\n');
  }
  if (callback_) callback_({kind, subject.line, target, seconds, detail});
}

Counters Reporter::counters() const {
  using enum Event::Kind;
  const auto count = [&](Event::Kind kind) {
    return counts_[static_cast<std::size_t>(kind)].load();
  };
  return {.memory_hits = count(memory_hit),
          .disk_hits = count(disk_hit),
          .emitted = count(emitted),
          .misses = count(miss),
          .compiled = count(compiled),
          .generic = count(generic),
          .failed = count(failed),
          .compile_seconds = compile_seconds_,
          .disk_evictions = disk_evictions_};
}

}  // namespace shapejit
