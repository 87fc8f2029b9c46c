#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "jit/listing.hpp"
#include "jit/x86/isa.hpp"

namespace shapejit::orc {

/// A C++ template, as unoptimized bitcode, and what turns it into one kernel.
struct Instance {
  std::string_view bitcode;
  std::string entry;          ///< The extern "C" function to keep.
  std::string_view constant;  ///< An extern const struct, made of int64_t alone.
  std::span<const std::int64_t> value;
};

/// Such as "LLVM 19.1.7".
std::string compiler_version();

/// Gives the constant its value and the functions the ISA, runs O3, and returns an ELF object for
/// link(). Thread-safe. Throws CompileError.
std::string specialize(const Instance& instance, x86::Isa isa, Listings* listings);

}  // namespace shapejit::orc
