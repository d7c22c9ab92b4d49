// The winners that the tuner found, kept in the user's cache under the GPU's name.
#pragma once

#include "host/plan/program.hpp"

namespace convolt {

/// False if the cache cannot be written.
bool remember_choice(const DeviceFacts& device, const Operation& operation, std::string_view candidate);

Chooser remembered_choices(const DeviceFacts& device);

}  // namespace convolt
