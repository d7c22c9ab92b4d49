// The whole public API.
#pragma once

#include "convolt/engine.hpp"
#include "convolt/files.hpp"
#include "convolt/functions.hpp"
#include "convolt/layers.hpp"
#include "convolt/tune.hpp"
