#pragma once

#include <map>
#include <string>
#include <string_view>

#include "tests/sim/base.hpp"

namespace convolt::sim {

/// What the simulator reads from a cubin built with -lineinfo.
class Cubin {
 public:
  explicit Cubin(const void* image);

  const std::string& ptx() const { return ptx_; }
  u32 registers_per_thread(const std::string& kernel) const;

  /// Such as "PTX line 12 `ld.global.f32 %f1, [%rd1];`, from conv.cuh:40".
  std::string describe_line(u32 line) const;

 private:
  std::string_view section(const std::string& name) const;

  std::map<std::string, std::string> sections_;
  std::string ptx_;
};

}  // namespace convolt::sim
