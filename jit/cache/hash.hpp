#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shapejit::cache {

std::uint64_t hash64(std::string_view bytes);

struct Hasher {
  std::size_t operator()(std::string_view bytes) const { return hash64(bytes); }
};

/// XXH3-128 as 32 hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace shapejit::cache
