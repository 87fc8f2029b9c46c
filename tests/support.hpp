#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "shapejit/shapejit.hpp"

namespace shapejit::test {

using std::int64_t;
using testing::HasSubstr;

/// Why the target's code cannot run here; empty if it can.
std::string absence_of(const Target& target);

/// Empty unless the build is CPU-only or NVRTC is missing.
std::string absence_of_nvrtc();

#define SKIP_IF_ABSENT(reason) \
  if (const std::string absence = (reason); !absence.empty()) GTEST_SKIP() << absence

/// A runtime that leaves no file behind.
inline Runtime diskless_runtime(std::optional<int> threads = {}) {
  return Runtime({.cache_dir = "", .threads = threads});
}

template <class Element>
Buffer uploaded(const Target& target, const std::vector<Element>& values) {
  const Buffer buffer(target, values.size() * sizeof(Element));
  buffer.upload(values.data());
  return buffer;
}

/// Expects `action` to throw a Failure about `field`, whose text contains `words`.
template <class Failure>
void expect_error(std::string_view field, std::string_view words,
                  const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "no error about " << field << " (" << words << ")";
  } catch (const Failure& error) {
    EXPECT_EQ(error.field(), field) << error.what();
    EXPECT_THAT(error.what(), HasSubstr(words));
  }
}

class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  /// Every regular file below it, sorted.
  std::vector<std::filesystem::path> files() const;

 private:
  std::filesystem::path path_;
};

/// Runs `body` in a forked child, and returns whether it returned true within a minute.
bool passes_in_child(const std::function<bool()>& body);

}  // namespace shapejit::test
