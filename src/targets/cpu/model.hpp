// One core, as the CPU planners see it. The figures steer the choice of a plan and never its
// correctness. Rates are per cycle, and those inside the core were measured on Zen 5.
#pragma once

#include <string>

#include "src/core/plan.hpp"
#include "templates/x86/micro_kernel.hpp"

namespace shapejit::cpu {

constexpr double kHertz = 3.1e9;

int64_t l1_bytes();
int64_t l2_bytes();

/// Cycles to bring `bytes` into L2, when they are part of a set that is read again and again.
double fetch_cycles(double bytes, double set_bytes);

/// A call of the micro-kernel, with its operands in L1 or L2.
struct MicroKernelShape {
  int64_t scanlines, rows, columns, steps;
  int panel_vectors;
  x86::Multiply multiply = x86::Multiply::floats;
  int64_t a_row_bytes = 0;  ///< 0 if packed.
  bool may_fold = true;
};
double product_cycles(const MicroKernelShape& shape, const x86::VectorType& vectors);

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
/// emit(threads, listings).
template <class AnyBlocking>
std::unique_ptr<Plan> plan_of(const AnyBlocking& blocking) {
  struct BlockedPlan final : EmittedPlan {
    explicit BlockedPlan(const AnyBlocking& chosen)
        : EmittedPlan(chosen.estimate(), chosen.items()), blocks(chosen) {}
    std::string algorithm() const override { return blocks.algorithm(); }
    std::string parameters() const override { return blocks.parameters(); }
    std::unique_ptr<Executable> load(const Code& /*code*/, Listings* listings) const override {
      return blocks.emit(useful_threads(estimated_seconds(), blocks.items()), listings);
    }
    AnyBlocking blocks;
  };
  return std::make_unique<BlockedPlan>(blocking);
}

}  // namespace shapejit::cpu
