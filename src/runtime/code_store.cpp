#include "src/runtime/code_store.hpp"

#include "jit/cache/folder.hpp"
#include "src/core/checks.hpp"
#include "src/runtime/build_identity.hpp"

namespace shapejit {
namespace {

using cache::Kind;

cache::Key key_of(const Subject& subject, Kind kind, const std::string& plan) {
  return {kind, subject.line, subject.machine.architecture.name(),
          std::string(kind == Kind::tuning ? "" : kGeneratorFingerprint),
          kind == Kind::tuned ? plan : ""};
}

}  // namespace

CodeStore::CodeStore(const Settings& settings, Reporter& reporter)
    : folders_{{settings.cache_dir, settings.trust_shared_cache}},
      settings_(settings),
      reporter_(reporter) {
  for (const auto& folder : settings.cache_path)
    folders_.emplace_back(folder, settings.trust_shared_cache);
}

std::string CodeStore::tuning_of(const Subject& subject) const {
  const auto entry = find(subject, Kind::tuning);
  return entry ? entry->plan : "";
}

std::optional<cache::Entry> CodeStore::find(const Subject& subject, Kind kind,
                                            const std::string& tuned_plan) const {
  const cache::Key key = key_of(subject, kind, tuned_plan);
  for (const cache::DiskCache& folder : folders_) {
    auto entry = folder.find(key);
    if (!entry) continue;
    if (&folder == &folders_.front() && kind != Kind::tuning) folder.mark_used(key);
    return entry;
  }
  return std::nullopt;
}

void CodeStore::miss(const Subject& subject, std::string_view plan) const {
  reporter_.report(Event::Kind::miss, subject, 0, plan);
  if (settings_.on_miss == OnMiss::fail)
    throw CacheMiss(subject.line, subject.machine.architecture.name());
}

void CodeStore::try_storing(const Subject& subject, Kind kind, const std::string& plan,
                            const Code& code) const {
  try {
    if (!settings_.cache_dir.empty()) store(subject, kind, plan, code);
  } catch (const CacheError& error) {
    reporter_.report(Event::Kind::failed, subject, 0, error.what());
  }
}

void CodeStore::store(const Subject& subject, Kind kind, const std::string& plan,
                      const Code& code) const {
  const cache::Entry entry{key_of(subject, kind, plan), plan, code.compiler, code.objects};
  const std::filesystem::path path = folders_.front().path_of(entry.key);
  folders_.front().store(entry);
  try {
    reporter_.count_disk_evictions(cache::trim_around(path, settings_.disk_limit));
    require<CacheError>(exists(path), "disk_limit", "{} bytes leave no room for this kernel",
                        settings_.disk_limit);
  } catch (const std::system_error& error) {
    throw CacheError("cache", error.what());
  }
}

void CodeStore::store_tuning(const Subject& subject, const std::string& plan) const {
  folders_.front().store({key_of(subject, Kind::tuning, plan), plan});
}

}  // namespace shapejit
