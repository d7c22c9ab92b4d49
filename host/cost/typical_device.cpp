#include "convolt/device.hpp"
#include "host/base/error.hpp"

namespace convolt {

DeviceFacts typical_device(std::string_view arch) {
  static const DeviceFacts cards[] = {
      {"A100", 80, 108, 2048, 164 << 10, 163 << 10, 40 << 20, 1410, 2.04e6},
      {"A10", 86, 72, 1536, 100 << 10, 99 << 10, 6 << 20, 1695, 0.6e6},
      {"L40S", 89, 142, 1536, 100 << 10, 99 << 10, 96 << 20, 2520, 0.864e6},
      {"H100", 90, 132, 2048, 228 << 10, 227 << 10, 50 << 20, 1980, 3.35e6},
      {"B200", 100, 148, 2048, 228 << 10, 227 << 10, 126 << 20, 1965, 7.7e6},
      {"RTX 5090", 120, 170, 1536, 100 << 10, 99 << 10, 96 << 20, 2410, 1.79e6},
  };
  std::string known;
  for (const DeviceFacts& card : cards) {
    const std::string name = fmt::format("sm_{}", card.arch);
    if (arch == name || arch == name + "a") return card;
    known += (known.empty() ? "" : ", ") + name;
  }
  throw input_error("unknown architecture '{}'; choose from {}", arch, known);
}

}  // namespace convolt
