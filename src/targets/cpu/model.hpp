// One core, as the CPU planners see it. Its figures steer the choice of a plan and never its
// correctness.
#pragma once

#include <string>

#include "src/core/plan.hpp"
#include "src/targets/cpu/costs.hpp"
#include "templates/x86/micro_kernel.hpp"

namespace shapejit::cpu {

constexpr double kHertz = 3.1e9;
/// For each thread. A plan that needs more is not offered, as some other needs less.
constexpr int64_t kMostScratchBytes = 8 << 20;

/// Addresses that are a multiple of this apart lie in the same set of L1.
constexpr int64_t kWayBytes = 4096;

struct Core {
  int64_t l1_bytes, l2_bytes;
  bool has_vnni;
  /// Intel's cores keep only a few lines in flight for one stream, and pay dearly for a load that
  /// crosses a cache line. AMD's fetch a long run best unaided.
  bool is_intel;
  Costs costs;
};

/// This machine's. Only the fitter changes it, to plan for the core that it has measurements of.
Core& core();
/// Zen 3 gets most from memory in several streams, and Zen 5 in one that the code fetches ahead.
bool favours_streams();
inline int64_t l1_bytes() {
  return core().l1_bytes;
}
inline int64_t l2_bytes() {
  return core().l2_bytes;
}
inline const Costs& costs() {
  return core().costs;
}

/// Cycles to bring `bytes` into L2, when they are part of a set that is read again and again.
double fetch_cycles(double bytes, double set_bytes);
/// How many times as long that takes in runs of this length.
double scattering(double run_bytes);
double store_cycles(double bytes, double set_bytes, double run_bytes);
/// What a tile that fetches no outputs ahead waits for them in L2, after a sum of this many terms.
double awaited_output_cycles(double bytes, int64_t row_bytes, int64_t terms);
/// Of a StreamedBlock's stores, which nothing overlaps.
double streaming_cycles(double bytes, double run_bytes);

/// A call of the micro-kernel, with its operands in L1 or L2.
struct MicroKernelShape {
  int64_t scanlines, rows, columns, steps;
  int panel_vectors;
  x86::Multiply multiply = x86::Multiply::floats;
  int64_t a_row_bytes = 0;  ///< 0 if packed.
  bool may_fold = true;
  /// The shares that a border leaves, of the steps and of the rows at each step.
  double live_steps = 1, live_rows = 1;
};
double product_cycles(const MicroKernelShape& shape, const x86::VectorType& vectors);

/// A call of x86::Dots, likewise.
double dots_cycles(int64_t few, double rows, int64_t depth, const x86::VectorType& vectors);

/// Where a plan's time goes, in cycles.
struct Cycles {
  double arithmetic = 0;
  double moving = 0;    ///< Transforms, packing and staging.
  double fetching = 0;  ///< From beyond L2, which mostly overlaps the arithmetic.
};

/// A plan whose code is emitted when it is loaded.
class EmittedPlan : public Plan {
 public:
  EmittedPlan(const Cycles& cycles, int64_t items) : cycles_(cycles), items_(items) {}

  double estimated_seconds() const override;
  std::string reason() const override;

 private:
  Cycles cycles_;
  int64_t items_;
};

/// The plan of any blocking that has algorithm(), parameters(), items(), estimate() and
/// emit(threads, listings), and packed_format() unless all of its operation's plans pack alike.
template <class AnyBlocking>
std::unique_ptr<Plan> plan_of(const AnyBlocking& blocking) {
  struct BlockedPlan final : EmittedPlan {
    explicit BlockedPlan(const AnyBlocking& chosen)
        : EmittedPlan(chosen.estimate(), chosen.items()), blocks(chosen) {}
    std::string algorithm() const override { return blocks.algorithm(); }
    std::string parameters() const override { return blocks.parameters(); }
    std::string packed_format() const override {
      if constexpr (requires { blocks.packed_format(); }) return blocks.packed_format();
      return {};
    }
    std::unique_ptr<Executable> load(const Code& /*code*/, Listings* listings) const override {
      return blocks.emit(useful_threads(estimated_seconds(), blocks.items()), listings);
    }
    AnyBlocking blocks;
  };
  return std::make_unique<BlockedPlan>(blocking);
}

}  // namespace shapejit::cpu
