#pragma once

#include "host/plan/program.hpp"

namespace convolt {

/// Joins calls of one kernel that do not depend on each other into launches of several jobs. It reorders the
/// launches, so the arena must be laid out again.
void join_jobs(Program& program);

}  // namespace convolt
