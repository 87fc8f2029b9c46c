#include "jit/nvrtc/parameters.hpp"

#include <sstream>

namespace shapejit::cuda {

// A parameter is as in ".param .u64 .ptr .align 1 f_param_0" or ".param .align 8 .b8
// f_param_1[24]".
std::optional<std::vector<std::size_t>> parameter_sizes(std::string_view ptx,
                                                        const std::string& entry) {
  const std::size_t start = ptx.find(".entry " + entry + "(");
  if (start == std::string_view::npos) return std::nullopt;
  std::istringstream words(std::string(ptx.substr(start, ptx.find(')', start) - start)));
  std::vector<std::size_t> sizes;
  for (std::string word; words >> word;) {
    if (word.size() > 2 && word[0] == '.' && word[2] >= '0' && word[2] <= '9') {
      sizes.push_back(std::stoul(word.substr(2)) / 8);
    } else if (const std::size_t bracket = word.find('['); bracket != std::string::npos) {
      sizes.back() *= std::stoul(word.substr(bracket + 1));
    }
  }
  return sizes;
}

}  // namespace shapejit::cuda
