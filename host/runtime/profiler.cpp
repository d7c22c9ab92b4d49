#include "host/runtime/profiler.hpp"

#include <nvtx3/nvToolsExt.h>

#include "host/base/settings.hpp"

namespace convolt {
namespace {

/// With no tool attached, NVTX makes no domain.
nvtxDomainHandle_t nvtx_domain() {
  static nvtxDomainHandle_t domain = is_switched_on("CONVOLT_NVTX") ? nvtxDomainCreateA("convolt") : nullptr;
  return domain;
}

}  // namespace

bool is_profiled() { return nvtx_domain() != nullptr; }

ProfilerRange::ProfilerRange(const std::string& name) : domain_(nvtx_domain()) {
  if (!domain_) return;
  const nvtxEventAttributes_t range{.version = NVTX_VERSION,
                                    .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                    .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                    .message = {.ascii = name.c_str()}};
  nvtxDomainRangePushEx(domain_, &range);
}

ProfilerRange::~ProfilerRange() {
  if (domain_) nvtxDomainRangePop(domain_);
}

}  // namespace convolt
