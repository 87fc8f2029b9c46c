// The templates that are compiled at run time, as cmake/embed.cmake builds them into the library.
#pragma once

#include <span>

#include "jit/embedded_file.hpp"

namespace shapejit::templates {

/// Every file of templates/cuda.
std::span<const EmbeddedFile> cuda_sources();

/// The sources of templates/cpu as unoptimized LLVM bitcode; one file each.
std::span<const EmbeddedFile> transpose_bitcode();
std::span<const EmbeddedFile> local2d_bitcode();

}  // namespace shapejit::templates
