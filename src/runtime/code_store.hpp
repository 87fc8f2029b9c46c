#pragma once

#include <optional>
#include <vector>

#include "jit/cache/disk_cache.hpp"
#include "jit/stopwatch.hpp"
#include "shapejit/error.hpp"
#include "src/runtime/reporter.hpp"

namespace shapejit {

/// A Runtime's folders: its own, which it keeps within the limit, and then the read-only ones.
class CodeStore {
 public:
  CodeStore(const Settings& settings, Reporter& reporter);

  /// The name of the plan that won a timing, in this release or an earlier one; or else empty.
  std::string tuning_of(const Subject& subject) const;

  /// `tuned_plan` goes with Kind::tuned.
  std::optional<cache::Entry> find(const Subject& subject, cache::Kind kind,
                                   const std::string& tuned_plan = {}) const;

  /// Reports a disk hit, or else is empty: an intact entry may still be refused, as one from an
  /// NVRTC newer than the driver is. Where compiling is off, that refusal is thrown.
  template <class Load>
  auto try_loading(const Subject& subject, std::string_view plan, const Stopwatch& watch,
                   const Load& load) const -> std::optional<decltype(load())> {
    try {
      auto loaded = load();
      reporter_.report(Event::Kind::disk_hit, subject, watch.seconds(), plan);
      return loaded;
    } catch (const Error& error) {
      reporter_.report(Event::Kind::failed, subject, 0, error.what());
      if (settings_.on_miss == OnMiss::fail) throw;
      return std::nullopt;
    }
  }

  /// Reports a miss, and throws CacheMiss if compiling is off.
  void miss(const Subject& subject, std::string_view plan = {}) const;

  /// store(), if there is a folder. A failure is only reported.
  void try_storing(const Subject& subject, cache::Kind kind, const std::string& plan,
                   const Code& code) const;

  /// These two throw CacheError.
  void store(const Subject& subject, cache::Kind kind, const std::string& plan,
             const Code& code) const;
  void store_tuning(const Subject& subject, const std::string& plan) const;

 private:
  std::vector<cache::DiskCache> folders_;
  const Settings& settings_;
  Reporter& reporter_;
};

}  // namespace shapejit
