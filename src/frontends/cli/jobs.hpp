#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/frontends/cli/commands.hpp"

namespace shapejit::cli {

/// One kernel for prewarm to provide.
struct Job {
  std::string line, target;
  bool generic = false;
  std::optional<CudaTemplate> users_template{};  ///< In the place of a problem.
  std::optional<Origin> origin{};                ///< Once it is done.
  std::string error{};
};

/// A job for each distinct kernel of the arguments' shard. Those of a missing target have failed
/// already.
std::vector<Job> list_jobs(const Arguments& arguments, const Runtime& runtime);

}  // namespace shapejit::cli
