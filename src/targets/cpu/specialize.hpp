#pragma once

#include <array>
#include <bit>

#include "jit/orc/specializer.hpp"
#include "templates/embedded.hpp"

namespace shapejit::cpu {

/// The object code of one entry point of templates/cpu, whose constant `name` gets `value`.
template <class Constant>
std::string specialize(std::span<const EmbeddedFile> bitcode, std::string entry,
                       std::string_view name, const Constant& value, x86::Isa isa,
                       Listings* listings) {
  const auto words = std::bit_cast<std::array<std::int64_t, sizeof(Constant) / 8>>(value);
  return orc::specialize({bitcode.front().content, std::move(entry), name, words}, isa, listings);
}

}  // namespace shapejit::cpu
