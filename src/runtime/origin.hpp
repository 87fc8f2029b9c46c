#pragma once

#include <string_view>

#include "shapejit/kernel.hpp"

namespace shapejit {

constexpr std::string_view name_of(Origin origin) {
  switch (origin) {
    case Origin::compiled:
      return "compiled";
    case Origin::memory:
      return "memory";
    case Origin::disk:
      return "disk";
    case Origin::emitted:
      break;
  }
  return "emitted";
}

}  // namespace shapejit
