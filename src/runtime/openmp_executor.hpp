#pragma once

#include <memory>
#include <optional>

#include "shapejit/executor.hpp"

namespace shapejit {

/// OpenMP aborts the process if it cannot start a thread, so no team is larger than this.
int most_openmp_threads();

std::shared_ptr<Executor> make_openmp_executor(std::optional<int> threads);

}  // namespace shapejit
