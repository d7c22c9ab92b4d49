// The winners that the tuner found, kept in the user's cache under the options' device and preferred
// family, so that trying out one family leaves the usual winners as they are.
#pragma once

#include "host/plan/program.hpp"

namespace convolt {

/// False if the cache cannot be written.
bool remember_choice(const PlanOptions& options, const Operation& operation, std::string_view candidate);

Chooser remembered_choices(const PlanOptions& options);

}  // namespace convolt
