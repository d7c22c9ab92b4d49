#include "host/compare/results.hpp"

#include <algorithm>

#include "host/runtime/cache.hpp"

namespace convolt {

bool Row::failed() const {
  return !error.empty() || std::ranges::any_of(candidates, [](const Lap& lap) { return !lap.fault.empty(); });
}

Row row_for(const Case& each) {
  const std::string operation = to_string(each.operation);
  return {each.kind,   each.name, each.batch(),
          each.mode(), operation, digest(each.kind + '\n' + each.name + '\n' + operation).substr(0, 16)};
}

bool Results::failed() const {
  return std::ranges::any_of(cases, &Row::failed) || (network && network->failed());
}

}  // namespace convolt
