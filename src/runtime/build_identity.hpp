// Defined in a file that cmake/fingerprint.cmake writes.
#pragma once

#include <string_view>

namespace shapejit {

extern const std::string_view kVersion;

/// A hash of every source that shapes generated code: planners, templates and compiler flags.
extern const std::string_view kGeneratorFingerprint;

}  // namespace shapejit
