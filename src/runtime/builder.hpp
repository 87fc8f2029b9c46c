#pragma once

#include <optional>

#include "jit/stopwatch.hpp"
#include "src/runtime/code_store.hpp"
#include "src/runtime/loaded_kernel.hpp"

namespace shapejit {

/// Gets kernels by the cheapest way short of the memory cache: from disk, an emitter or a compiler.
/// Thread-safe.
class Builder {
 public:
  Builder(const Settings& settings, Reporter& reporter, const CodeStore& store)
      : settings_(settings), reporter_(reporter), store_(store) {}

  /// The tuned kernel, or else the planner's first choice.
  Kernel specialized(const Request& request) const;
  /// Likewise, if it is on disk and will load.
  std::optional<Kernel> stored(const Request& request) const;
  /// The line that one of Request::linked_subjects() leads to; empty if it leads to none.
  std::string stored_link(const Subject& subject) const;
  /// Stores nothing.
  Kernel with_plan(const Request& request, const Plan& plan) const;
  /// Times the candidates, unless that has been done. A failure to store is left to
  /// `store_failure`, as the winner is of use all the same.
  Kernel tuned(const Request& request, const TuneOptions& options,
               std::exception_ptr& store_failure) const;

  /// The kernel whose code all the problems like the exemplar share.
  Kernel generic_code(const Request& exemplar) const;
  /// `code` is from generic_code(), or null if the plan needs no compiler.
  Kernel generic(const Request& request, const Plan& plan, const Kernel* code) const;

  Origin prewarm(const Request& request) const;
  Origin prewarm_generic(const Request& request) const;

 private:
  /// A plan, and the kind of entry that its code has.
  struct Choice {
    const Plan& plan;
    cache::Kind kind;
  };

  /// What a tuning names, if the planner still offers it, and else the best estimate.
  static Choice choose(const Plans& candidates, const std::string& tuning);

  std::optional<cache::Entry> stored_code(const Request& request, const std::string& tuning) const;
  std::optional<Kernel> load_stored(const Request& request, const cache::Entry& entry,
                                    const Plans& candidates, const Stopwatch& watch) const;
  Kernel build(const Request& request, const Choice& choice, const Stopwatch& watch) const;
  Origin prewarm(const Request& request, const Choice& choice) const;
  Code compile(const Request& request, const Choice& choice) const;
  Kernel load(const Request& request, const Choice& choice, const Code& code, Origin origin) const;

  const Settings& settings_;
  Reporter& reporter_;
  const CodeStore& store_;
};

}  // namespace shapejit
