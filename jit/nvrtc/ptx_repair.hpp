// Works around a fault of ptxas (12.9 to 13.4 at least) that no template can rule out, since it
// depends on how NVRTC assigns registers.
//
// In an address of shared memory, ptxas rewrites (counter + constant) * scale + base so that the
// constant becomes the instruction's offset. It then reads the counter where the address is made,
// even if the counter has changed since the addition.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace shapejit::cuda {

/// The PTX with each such addition reading a copy of its counter, or nothing if it has none.
std::optional<std::string> repaired(std::string_view ptx);

}  // namespace shapejit::cuda
