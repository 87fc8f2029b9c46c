#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>
#include <utility>

namespace shapejit::cli {

/// A bar on standard error, drawn only if that is a terminal.
class Progress {
 public:
  explicit Progress(std::size_t total) : total_(total) { draw(); }
  ~Progress() { erase(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance() { reach(done_ + 1); }

  void reach(std::size_t done) {
    if (std::exchange(done_, done) != done) draw();
  }

  /// Prints a line above the bar.
  void say(std::string_view line) const {
    erase();
    fmt::print(stderr, "{}\n", line);
    draw();
  }

 private:
  void draw() const {
    if (!visible_ || total_ == 0) return;
    constexpr std::size_t kWidth = 30;
    const std::size_t filled = kWidth * done_ / total_;
    fmt::print(stderr, "\r[{:#<{}}{:<{}}] {}/{}", "", filled, "", kWidth - filled, done_, total_);
  }

  void erase() const {
    if (visible_) std::fputs("\r\033[K", stderr);
  }

  std::size_t total_;
  std::size_t done_ = 0;
  bool visible_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace shapejit::cli
