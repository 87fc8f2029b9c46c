#pragma once

#include <optional>
#include <vector>

#include "jit/cache/disk_cache.hpp"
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

  /// These two throw CacheError.
  void store(const Subject& subject, cache::Kind kind, const std::string& plan,
             const Code& code) const;
  void store_tuning(const Subject& subject, const std::string& plan) const;

 private:
  std::vector<cache::DiskCache> folders_;
  std::uint64_t limit_;
  Reporter& reporter_;
};

}  // namespace shapejit
