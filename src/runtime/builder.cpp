#include "src/runtime/builder.hpp"

#include <algorithm>

#include "jit/x86/perf_map.hpp"
#include "src/core/checks.hpp"
#include "src/tuner/tuner.hpp"

namespace shapejit {

using cache::Kind;

Builder::Choice Builder::choose(const Plans& candidates, const std::string& tuning) {
  if (const Plan* tuned = tuning.empty() ? nullptr : find_plan(candidates, tuning))
    return {*tuned, Kind::tuned};
  std::vector<double> seconds(candidates.size());
  std::ranges::transform(candidates, seconds.begin(), &Plan::estimated_seconds);
  return {*candidates[std::ranges::min_element(seconds) - seconds.begin()], Kind::planned};
}

Kernel Builder::specialized(const Request& request) const {
  const Stopwatch watch;
  const Plans candidates = request.plans();
  const std::string tuning = store_.tuning_of(request);
  if (candidates.front()->needs_compiler()) {
    if (const auto entry = stored_code(request, tuning)) {
      if (auto kernel = load_stored(request, *entry, candidates, watch)) return std::move(*kernel);
    }
  }
  return build(request, choose(candidates, tuning), watch);
}

std::optional<Kernel> Builder::stored(const Request& request) const {
  const Stopwatch watch;
  const auto entry = stored_code(request, store_.tuning_of(request));
  return entry ? load_stored(request, *entry, request.plans(), watch) : std::nullopt;
}

std::string Builder::stored_link(const Subject& subject) const {
  const auto entry = store_.find(subject, Kind::link);
  return entry ? entry->plan : "";
}

Kernel Builder::with_plan(const Request& request, const Plan& plan) const {
  const Choice choice{plan, Kind::planned};
  return load(request, choice, compile(request, choice),
              plan.needs_compiler() ? Origin::compiled : Origin::emitted);
}

Kernel Builder::tuned(const Request& request, const TuneOptions& options,
                      std::exception_ptr& store_failure) const {
  const Plans ranked = request.ranked_plans();
  if (const Choice earlier = choose(ranked, store_.tuning_of(request));
      earlier.kind == Kind::tuned) {
    if (earlier.plan.needs_compiler()) prewarm(request, earlier);
    return specialized(request);
  }
  const Built fastest =
      fastest_of(request.problem, request.machine.target(), ranked, options, [&](const Plan& plan) {
        const Choice choice{plan, Kind::tuned};
        const Code code = compile(request, choice);
        return Built{&plan, code,
                     load(request, choice, code,
                          plan.needs_compiler() ? Origin::compiled : Origin::emitted)};
      });
  try {
    if (settings_.cache_dir.empty()) return fastest.kernel;
    // The code first, so that no process finds a tuning without it.
    if (fastest.plan->needs_compiler())
      store_.store(request, Kind::tuned, fastest.plan->name(), fastest.code);
    store_.store_tuning(request, fastest.plan->name());
  } catch (const CacheError&) {
    store_failure = std::current_exception();
  }
  return fastest.kernel;
}

Kernel Builder::generic_code(const Request& exemplar) const {
  const Stopwatch watch;
  Plans own;
  own.push_back(exemplar.generic_plan(exemplar));
  if (const auto entry = store_.find(exemplar, Kind::generic)) {
    if (auto kernel = load_stored(exemplar, *entry, own, watch)) return std::move(*kernel);
  }
  return build(exemplar, {*own.front(), Kind::generic}, watch);
}

Kernel Builder::generic(const Request& request, const Plan& plan, const Kernel* code) const {
  if (code == nullptr) return load(request, {plan, Kind::generic}, {}, Origin::emitted);
  auto executable = plan.load_sharing(*LoadedKernel::of(*code)->executable);
  return LoadedKernel::handle(std::make_shared<LoadedKernel>(request, plan, Kind::generic,
                                                             std::move(executable), settings_),
                              code->origin());
}

Origin Builder::prewarm(const Request& request) const {
  const Plans candidates = request.plans();
  const Choice choice = choose(candidates, store_.tuning_of(request));
  if (choice.plan.needs_compiler()) return prewarm(request, choice);
  return choice.kind == Kind::tuned ? Origin::disk : Origin::emitted;
}

Origin Builder::prewarm_generic(const Request& request) const {
  if (const auto plan = request.own_generic_plan()) return prewarm(request, {*plan, Kind::generic});
  Origin origin = Origin::emitted;
  for (const Request& exemplar : request.exemplars()) {
    const auto plan = exemplar.generic_plan(exemplar);
    if (!plan || !plan->needs_compiler()) continue;
    const Origin own = prewarm(exemplar, {*plan, Kind::generic});
    if (origin != Origin::compiled) origin = own;
  }
  return origin;
}

// The code of the first choice is better than a compile, where a tuning has come without its own.
std::optional<cache::Entry> Builder::stored_code(const Request& request,
                                                 const std::string& tuning) const {
  auto entry = tuning.empty() ? std::nullopt : store_.find(request, Kind::tuned, tuning);
  return entry ? std::move(entry) : store_.find(request, Kind::planned);
}

std::optional<Kernel> Builder::load_stored(const Request& request, const cache::Entry& entry,
                                           const Plans& candidates, const Stopwatch& watch) const {
  const Plan* plan = find_plan(candidates, entry.plan);
  if (plan == nullptr) return std::nullopt;
  // Finding a link keeps it from being evicted before its code.
  for (const Subject& linked : request.linked_subjects()) {
    if (stored_link(linked).empty()) store_.try_storing(linked, Kind::link, request.line, {});
  }
  return store_.try_loading(request, entry.plan, watch, [&] {
    const Code code{entry.compiler, entry.objects, request.symbol(entry.key.kind == Kind::generic)};
    return load(request, {*plan, entry.key.kind}, code, Origin::disk);
  });
}

Kernel Builder::build(const Request& request, const Choice& choice, const Stopwatch& watch) const {
  if (!choice.plan.needs_compiler()) {
    const bool from_disk = choice.kind == Kind::tuned;
    Kernel kernel = load(request, choice, {}, from_disk ? Origin::disk : Origin::emitted);
    reporter_.report(from_disk ? Event::Kind::disk_hit : Event::Kind::emitted, request,
                     watch.seconds(), kernel.plan());
    return kernel;
  }
  store_.miss(request, choice.plan.name());
  const Code code = compile(request, choice);
  store_.try_storing(request, choice.kind, choice.plan.name(), code);
  for (const Subject& linked : request.linked_subjects())
    store_.try_storing(linked, Kind::link, request.line, {});
  return load(request, choice, code, Origin::compiled);
}

Origin Builder::prewarm(const Request& request, const Choice& choice) const {
  const std::string plan = choice.plan.name();
  const bool is_stored = store_.find(request, choice.kind, plan).has_value();
  if (!is_stored) store_.store(request, choice.kind, plan, compile(request, choice));
  for (const Subject& linked : request.linked_subjects()) {
    if (stored_link(linked) != request.line) store_.store(linked, Kind::link, request.line, {});
  }
  return is_stored ? Origin::disk : Origin::compiled;
}

Code Builder::compile(const Request& request, const Choice& choice) const {
  if (!choice.plan.needs_compiler()) return {};
  const Stopwatch watch;
  Code code;
  try {
    code = choice.plan.compile(request.symbol(choice.kind == Kind::generic), nullptr);
  } catch (const Error& error) {
    reporter_.report(Event::Kind::failed, request, watch.seconds(), error.what());
    throw;
  }
  reporter_.report(Event::Kind::compiled, request, watch.seconds(), choice.plan.name());
  return code;
}

Kernel Builder::load(const Request& request, const Choice& choice, const Code& code,
                     Origin origin) const {
  const x86::PerfName name(settings_.perf_map ? request.line : std::string_view());
  return LoadedKernel::handle(
      std::make_shared<LoadedKernel>(request, choice.plan, choice.kind,
                                     choice.plan.load(code, nullptr), settings_),
      origin);
}

}  // namespace shapejit
