#include "host/compare/results.hpp"

#include <algorithm>

#include "host/runtime/cache.hpp"

namespace convolt {

bool Row::failed() const {
  return !error.empty() || !cudnn_error.empty() ||
         std::ranges::any_of(candidates, [](const Measurement& measured) { return !measured.fault.empty(); });
}

Row row_for(const Case& each) {
  const std::string operation = to_string(each.operation);
  const std::string work = each.launch ? Problem(*each.launch).key() : operation;
  const std::string id = digest(each.kind + '\n' + each.name + '\n' + work).substr(0, 16);
  return {each.kind, each.name, each.batch(), each.mode(), operation, id, each.listed};
}

bool Results::failed() const {
  return !barred.empty() || !cudnn_error.empty() || std::ranges::any_of(cases, &Row::failed) ||
         (network && network->failed());
}

}  // namespace convolt
