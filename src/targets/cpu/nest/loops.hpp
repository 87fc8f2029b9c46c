// A nest as one emitted function walks it: any but one that pools or resizes.
#pragma once

#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/nest/tabulation.hpp"

namespace shapejit::cpu {

struct LoopsBlocking {
  /// `nest` is simplified, and vectors are to run along its loop of this index.
  LoopsBlocking(const NestProblem& its_problem, Nest nest, std::size_t lanes, x86::Isa isa);

  std::string algorithm() const { return block.nest.kind == Nest::Kind::copy ? "map" : "rows"; }
  std::string parameters() const;
  int64_t items() const;
  Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  NestProblem problem;
  x86::VectorType vectors;
  std::size_t lanes_index;
  std::shared_ptr<expression::Program> program;
  x86::NestBlock block;  ///< With the kept loops first.
  std::vector<int64_t> parts;
  bool interleaves = false;
  int64_t exponentials_bytes = 0;
  std::vector<Tabulation> tabulations;

 private:
  void order_loops();
  void choose_streams();
  void choose_parts();
  void choose_lookahead();
  void keep_exponentials();
  double scattered_cycles() const;
};

/// The cycles that a plan waits for its operands, and for streaming stores, in the same form.
Cycles memory_cycles(const NestProblem& problem, bool streams);

/// To load or store a vector whose lanes are so many elements apart.
double access_cycles(int64_t stride, int64_t lanes);
/// For one vector of x in all the passes, each of which loads it in so many cycles.
double passes_cycles(const Nest& nest, double loading, int exponentials);
/// To take a vector of values through the formula, which may be null, and to y.
double finishing_cycles(const Nest& nest, const Loop& lanes, const expression::Program* formula,
                        int64_t vector_lanes);

}  // namespace shapejit::cpu
