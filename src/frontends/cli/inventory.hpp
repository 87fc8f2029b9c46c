#pragma once

#include <string>
#include <vector>

#include "jit/cache/entry.hpp"
#include "jit/cache/folder.hpp"
#include "shapejit/cuda_template.hpp"

namespace shapejit::cli {

/// A file of a cache, and what reading it showed.
struct Item {
  enum class State : std::uint8_t {
    current,
    outdated,  ///< The code of another release.
    damaged,
    unknown,  ///< Unreadable, or of a later format.
    draft,
  };

  bool is_intact() const { return state <= State::outdated; }
  /// What rebuilds the entry, if it is of a CudaTemplate.
  std::optional<CudaTemplate> users_template() const;

  cache::StoredFile file;
  State state;
  std::string fault{};   ///< If it is damaged or unknown.
  cache::Entry entry{};  ///< If it is intact; without its code.
};

/// Reads every file of the cache, and changes none. The order is by target and problem.
std::vector<Item> inventory(const std::filesystem::path& folder);

}  // namespace shapejit::cli
