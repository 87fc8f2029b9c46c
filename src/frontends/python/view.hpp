// Another library's array, seen without a copy.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "src/frontends/python/axes.hpp"
#include "src/frontends/python/dlpack.hpp"
#include "src/frontends/python/interpreter.hpp"

namespace shapejit::python {

/// As NumPy spells it, and "bfloat16".
std::string name_of(dlpack::Type type);

struct View {
  /// `stream` is by default the current one of the array's library.
  static View of(nb::handle array, const char* name, std::optional<std::uintptr_t> stream);

  int64_t itemsize() const { return type.bits / 8; }
  /// False if their spans are apart, or if they are different columns of the same rows.
  bool overlaps(const View& other) const;
  /// Of a dense CPU array.
  std::span<const char> bytes() const;
  std::string target() const;

  char* data = nullptr;
  Axes axes;
  dlpack::Type type;
  int device = -1;  ///< -1 is the CPU.
  std::uintptr_t stream = 0;
  bool read_only = false;
  bool is_torch = false;
  nb::object owner;
};

}  // namespace shapejit::python
