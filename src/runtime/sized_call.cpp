#include "src/runtime/sized_call.hpp"

namespace shapejit {

SizedCall::SizedCall(const LoadedKernel& varying, const CallOptions& options) : options_(options) {
  const std::string& line = varying.request.line;
  require<InvalidArgument>(varying.sizes != nullptr, "extent",
                           "is given, but \"{}\" has no run-time extent; add vary=", line);
  if (!options.extent)
    throw InvalidArgument("extent",
                          fmt::format("is missing, and each call of \"{}\" needs it", line));
  try {
    kernel_ = varying.at(*options.extent);
  } catch (const InvalidProblem& error) {
    throw InvalidArgument(
        "extent", fmt::format("{} does not suit \"{}\": {}", *options.extent, line, error.what()));
  }
  require<InvalidArgument>(
      kernel_ != nullptr, "extent",
      "{} is too large for the code of \"{}\"; compile it with a larger typical value",
      *options.extent, line);
  if (varying.target.is_cuda() || !kernel_->rules.has_output) return;
  check_workspace(varying, options.workspace);
  // The handle's workspace was sized on a sample of the extents.
  if (kernel_->workspace_size > bytes_of(options.workspace)) {
    larger_workspace_ = Buffer(varying.target, kernel_->workspace_size);
    options_.workspace = larger_workspace_;
  }
}

}  // namespace shapejit
