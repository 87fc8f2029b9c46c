#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string_view>

#include "shapejit/kernel.hpp"
#include "src/runtime/origin.hpp"

namespace shapejit::cli {

using Json = nlohmann::ordered_json;

/// A row's name is the user's text, and may not be UTF-8.
inline std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace shapejit::cli
