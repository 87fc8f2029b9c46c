#pragma once

#include <memory>
#include <optional>

#include "shapejit/executor.hpp"

namespace shapejit {

std::shared_ptr<Executor> make_openmp_executor(std::optional<int> threads);

}  // namespace shapejit
