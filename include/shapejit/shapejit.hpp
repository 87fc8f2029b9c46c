// The whole public API. docs/api.md is its manual.
#pragma once

#include "shapejit/buffer.hpp"
#include "shapejit/cuda_template.hpp"
#include "shapejit/error.hpp"
#include "shapejit/events.hpp"
#include "shapejit/graph.hpp"
#include "shapejit/kernel.hpp"
#include "shapejit/manifest.hpp"
#include "shapejit/operations.hpp"
#include "shapejit/problem.hpp"
#include "shapejit/runtime.hpp"
#include "shapejit/target.hpp"
