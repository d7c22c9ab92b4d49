#pragma once

#include <functional>
#include <optional>

#include "host/runtime/driver.hpp"
#include "tests/sim/probe.hpp"
#include "tests/support/files.hpp"
#include "tests/support/scoped_variable.hpp"

namespace convolt::test {

/// A graph captured in the global mode, which forbids allocating and waiting, as PyTorch captures.
class StrictCapture {
 public:
  explicit StrictCapture(const std::function<void(Stream)>& enqueue);

  /// And waits for it.
  void launch() const;

 private:
  std::shared_ptr<CUgraphExec_st> executable_;
};

/// Moves the cache to an empty folder while it lives.
class ScratchCache : public ScratchFolder {
  ScopedVariable moved_{"CONVOLT_CACHE_DIR", path()};
};

/// Makes a folder for CONVOLT_KERNEL_DIR, with `line` at the end of the file `edited`.
void write_kernel_sources(const std::filesystem::path& folder, std::string_view edited = {},
                          std::string_view line = {});

std::size_t free_device_bytes();

/// Only the simulator has them.
sim::DriverCounters driver_counters();

/// Runs `body` in a new process with a variable set, since the simulator reads its settings when it starts.
void in_new_process(const char* variable, const char* value, const std::function<void()>& body);

}  // namespace convolt::test
