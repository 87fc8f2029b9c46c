#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "shapejit/export.hpp"

namespace shapejit {

/// The base of every error the library throws, std::bad_alloc aside.
class SHAPEJIT_API Error : public std::runtime_error {
 public:
  /// what() is "field: message", after "where: " if a place such as "net.txt:12" is given.
  Error(std::string_view field, std::string_view message, std::string_view where = {})
      : std::runtime_error(prefix(where) + prefix(field) + std::string(message)),
        field_(field),
        message_(message) {}

  /// The problem field, operand or option at fault; empty if there is no single one.
  const std::string& field() const noexcept { return field_; }
  /// The cause and the remedy, without the field or the place.
  const std::string& message() const noexcept { return message_; }

 private:
  static std::string prefix(std::string_view part) {
    return part.empty() ? std::string() : std::string(part) + ": ";
  }

  std::string field_;
  std::string message_;
};

/// A line or manifest that does not parse, or a problem that is impossible.
class SHAPEJIT_API InvalidProblem : public Error {
  using Error::Error;
};

/// A valid problem for which the target has no kernel.
class SHAPEJIT_API UnsupportedProblem : public Error {
  using Error::Error;
};

/// A missing or misaligned operand, a short workspace, an unknown target, a bad option.
class SHAPEJIT_API InvalidArgument : public Error {
  using Error::Error;
};

/// The GPU, its driver, NVRTC or the CPU's vector instructions are missing.
class SHAPEJIT_API TargetUnavailable : public Error {
  using Error::Error;
};

/// NVRTC or LLVM failed; the message holds its log.
class SHAPEJIT_API CompileError : public Error {
  using Error::Error;
};

/// A call to the CUDA driver failed.
class SHAPEJIT_API DeviceError : public Error {
  using Error::Error;
};

/// A compiler was needed under OnMiss::fail.
class SHAPEJIT_API CacheMiss : public Error {
 public:
  CacheMiss(const std::string& line, const std::string& target)
      : Error("", "not in the cache, and compiling is off; prewarm this line for " + target + ": " +
                      line),
        line_(line),
        target_(target) {}

  /// What to add to the manifest.
  const std::string& line() const noexcept { return line_; }
  /// The architecture to prewarm it for.
  const std::string& target() const noexcept { return target_; }

 private:
  std::string line_;
  std::string target_;
};

/// Prewarming or tuning could not store a kernel. No other call fails because of the cache.
class SHAPEJIT_API CacheError : public Error {
  using Error::Error;
};

}  // namespace shapejit
