// What the plans of all CUDA templates have in common: how blocks add up to a kernel's time.
// Times are in SM cycles.
#pragma once

#include <initializer_list>
#include <string>

#include "src/targets/gpu/costs.hpp"
#include "src/targets/gpu/product.hpp"

namespace shapejit::gpu {

struct Demand {
  int64_t tiles;     ///< The pieces of work, each of which one block does.
  int64_t resident;  ///< Blocks to an SM at once.
  int64_t cluster = 1;
  double start;     ///< Once for the kernel.
  double busy;      ///< How long a tile keeps its SM's pipes in use.
  double latency;   ///< How long a tile takes when only its own latencies hold it up.
  double l2_bytes;  ///< What a tile reads from L2.
  double memory_factor = 1;
  /// The power for overlapped(). The locally connected layers' constants were fitted with this one.
  double overlap = 1.22;
  double split_sectors = 0;  ///< Of y, in all: those that two stores each write a part of.
};

struct Estimate {
  double seconds;
  const char* limit;  ///< What the time mostly goes to.
};

/// `memory_bytes` must come from memory or go to it.
Estimate estimate(const Architecture& gpu, double memory_bytes, const Demand& demand);

/// The time of things that overlap, but not perfectly: a norm between their sum and their maximum.
double overlapped(double power, std::initializer_list<double> times);

/// What counts of so many bytes that one launch leaves in the workspace for the next.
double workspace_traffic(double bytes);

/// For Demand, if a store takes this many neighbouring elements of y's runs.
double split_sectors(const Product& product, int64_t run);

/// How long an SM's pipes take over the epilogue of one output.
double cycles_per_output(const Product& product, int64_t access);
double cycles_per_exchanged_output(const Product& product);

}  // namespace shapejit::gpu
