#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shapejit::cuda {

/// In bytes, of the parameters of a kernel in this PTX; empty if there is no such kernel.
std::optional<std::vector<std::size_t>> parameter_sizes(std::string_view ptx,
                                                        const std::string& entry);

}  // namespace shapejit::cuda
