#pragma once

#include <span>
#include <string>

#include "jit/embedded_file.hpp"
#include "jit/listing.hpp"

namespace shapejit::cuda {

/// Such as "NVRTC 13.0". Throws TargetUnavailable if there is none.
std::string compiler_version();

/// Compiles `source`, which may include `headers` and nothing else, to a cubin. Needs no GPU.
/// Throws CompileError with the compiler's log.
std::string compile(const std::string& source, std::span<const EmbeddedFile> headers, int sm,
                    Listings* listings);

}  // namespace shapejit::cuda
