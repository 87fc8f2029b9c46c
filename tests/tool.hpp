// Runs the command-line tool as real processes.
#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "jit/files.hpp"
#include "tests/support.hpp"

namespace shapejit::test {

struct Outcome {
  int status;
  std::string out, err;

  nlohmann::json json() const { return nlohmann::json::parse(out); }
  std::array<int, 3> counts() const {
    return {json()["compiled"], json()["cached"], json()["failed"]};
  }
};

class ToolTest : public testing::Test {
 protected:
  /// Runs a shell command in which $TOOL is the tool and $DIR this test's folder.
  Outcome shell(const std::string& command) const {
    const auto tool = std::filesystem::read_symlink("/proc/self/exe").replace_filename("shapejit");
    setenv("TOOL", tool.c_str(), 1);
    setenv("DIR", folder.path().c_str(), 1);
    // NOLINTNEXTLINE(bugprone-command-processor): a user's shell is what is being tested.
    const int status = std::system(
        fmt::format(R"(export SHAPEJIT_CACHE_DIR="$DIR/cache"; {{ {}; }} >"$DIR/out" 2>"$DIR/err")",
                    command)
            .c_str());
    return {WEXITSTATUS(status), read_file(folder / "out"), read_file(folder / "err")};
  }

  Outcome run(std::string_view arguments, std::string_view prefix = "") const {
    return shell(fmt::format(R"({} "$TOOL" {})", prefix, arguments));
  }

  TempDir folder;
};

}  // namespace shapejit::test
