#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "src/runtime/request.hpp"

namespace shapejit {

/// What the handles of one kernel share. All that a call needs is worked out here, once.
struct LoadedKernel {
  LoadedKernel(const Request& loaded, const Plan& plan, const Code& code, bool by_tuner,
               std::shared_ptr<Executor> team_executor, int executor_threads);

  /// What the memory cache charges for keeping it.
  std::size_t bytes() const { return sizeof(*this) + footprint.code_bytes; }

  Request request;
  Target target;
  Signature signature;
  std::uintptr_t alignment;
  std::string plan_name;
  bool is_tuned;
  std::unique_ptr<Executable> executable;
  Footprint footprint;
  std::uint64_t x_format, w_format;  ///< 0 for an operand that is not packed.
  std::shared_ptr<Executor> executor;
  int threads;
  std::size_t scratch_stride;
  std::size_t workspace_size;
};

}  // namespace shapejit
