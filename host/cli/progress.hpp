#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <cstdint>

namespace convolt::cli {

/// A bar on standard error, if that is a terminal and there are several steps.
class Progress {
 public:
  explicit Progress(std::int64_t steps) : steps_(steps), shown_(steps > 1 && isatty(STDERR_FILENO) != 0) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  /// Before other output.
  void clear() const noexcept {
    if (shown_) std::fputs("\r\033[K", stderr);
  }

  void show(std::int64_t done) const {
    constexpr int width = 40;
    if (shown_)
      fmt::print(stderr, "\r[{:<{}}] {}/{}", std::string(width * done / steps_, '#'), width, done, steps_);
  }

 private:
  std::int64_t steps_;
  bool shown_;
};

}  // namespace convolt::cli
