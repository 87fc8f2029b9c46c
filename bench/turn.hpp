#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

namespace shapejit::bench {

/// While one lives, no other benchmark on this machine has one. So several can prepare a GPU's work
/// side by side, and still time it alone.
class Turn {
 public:
  Turn() : file_(open(std::filesystem::temp_directory_path().c_str(), O_RDONLY | O_CLOEXEC)) {
    if (flock(file_, LOCK_EX) != 0)
      throw std::system_error(errno, std::generic_category(), "flock");
  }
  ~Turn() { close(file_); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  int file_;
};

}  // namespace shapejit::bench
