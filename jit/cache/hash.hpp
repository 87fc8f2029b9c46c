#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shapejit::cache {

std::uint64_t hash64(std::string_view bytes);

/// XXH3-128 as 32 hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace shapejit::cache
