#include "src/frontends/cli/inventory.hpp"

#include <algorithm>
#include <tuple>

#include "jit/files.hpp"
#include "src/runtime/build_identity.hpp"

namespace shapejit::cli {
namespace {

constexpr std::string_view kTemplateStart = "template entry=";

bool is_template(const cache::Key& key) {
  return key.problem.starts_with(kTemplateStart);
}

Item examine(const cache::StoredFile& file) {
  using enum Item::State;
  if (file.role == cache::StoredFile::Role::draft) return {file, draft};
  const std::string bytes = read_file(file.path);
  auto entry = cache::decode(bytes);
  if (!entry || (is_template(entry->key) && entry->objects.empty())) {
    return cache::is_of_later_format(bytes)
               ? Item{file, unknown, "only a later release can read it"}
               : Item{file, damaged, "it is cut short or altered"};
  }
  const cache::Key& key = entry->key;
  if (!file.path.native().ends_with(key.file_name()))
    return {file, damaged, "it holds the entry of another file"};
  entry->objects =
      is_template(key) ? std::vector{entry->objects.back()} : std::vector<std::string>();
  const bool serves = key.kind == cache::Kind::tuning || key.generator == kGeneratorFingerprint;
  return {file, serves ? current : outdated, "", std::move(*entry)};
}

}  // namespace

std::optional<CudaTemplate> Item::users_template() const {
  if (!is_template(entry.key)) return std::nullopt;
  const std::string rest = entry.key.problem.substr(kTemplateStart.size());
  return CudaTemplate{entry.objects.back(), rest.substr(0, rest.find(' '))};
}

std::vector<Item> inventory(const std::filesystem::path& folder) {
  std::vector<Item> items;
  for (const cache::StoredFile& file : cache::list_files(folder)) {
    try {
      items.push_back(examine(file));
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::no_such_file_or_directory)
        items.push_back({file, Item::State::unknown, error.code().message()});
    }
  }
  std::ranges::sort(items, {}, [](const Item& item) {
    const cache::Key& key = item.entry.key;
    return std::tie(key.target, key.problem, key.kind, item.file.path);
  });
  return items;
}

}  // namespace shapejit::cli
