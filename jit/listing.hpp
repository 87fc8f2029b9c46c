#pragma once

#include <string>
#include <utility>
#include <vector>

#include "shapejit/runtime.hpp"

namespace shapejit {

/// Where an engine leaves its intermediate and final code when asked to.
using Listings = std::vector<Listing>;

}  // namespace shapejit
