#pragma once

#include <string_view>

namespace shapejit {

/// A file that cmake/embed.cmake built into the library. A zero byte follows both strings.
struct EmbeddedFile {
  std::string_view name;
  std::string_view content;
};

}  // namespace shapejit
