// What the handles of a graph with a run-time extent share.
#pragma once

#include "src/graph/interpolation.hpp"
#include "src/graph/loaded.hpp"

namespace shapejit {

struct GraphProgram {
  /// `kernels` are those of the typical plan's steps.
  GraphProgram(GraphSource source, Runtime runtime, const Target& target,
               const GraphOptions& options, graph::Constants constants,
               const graph::Planned& typical_plan, const std::vector<Kernel>& kernels);

  /// Throws InvalidProblem.
  std::shared_ptr<const LoadedGraph> at(int64_t extent);

 private:
  static constexpr std::size_t kMostBytes = 32 << 20;

  /// A kernel with a run-time extent, and the value at which it computes some problem.
  struct Serving {
    LoadedKernel::Pointer varying;
    int64_t extent;
  };
  /// One that serves a step wherever the interpolation holds, at slope * ? + offset.
  struct Follower {
    LoadedKernel::Pointer varying;
    int64_t slope, offset;
  };

  graph::Planned plan(int64_t extent) const { return source_.plan(target_, options_, extent); }
  std::vector<Serving> servings_of(const Problem& problem) const;
  /// The kernel of an exact problem, from code that is there already if any serves it.
  Kernel kernel_of(const Problem& problem) const;
  std::vector<Kernel> kernels_of(const graph::Planned& planned) const;
  void compile_generic_code(int64_t typical) const;
  std::optional<Follower> follower_of(const graph::Interpolation& plans, std::size_t step) const;
  LoadedGraph load_at(int64_t extent);

  GraphSource source_;
  Runtime runtime_;
  Target target_;
  GraphOptions options_;
  graph::Constants constants_;
  std::map<std::string, LoadedKernel::Pointer> varying_;  // By their layers.
  std::set<std::string> typical_lines_;
  std::optional<graph::Interpolation> interpolation_;
  std::map<std::size_t, Follower> followers_;  // By their steps.
  cache::MemoryCache<LoadedGraph> extents_{kMostBytes};
};

}  // namespace shapejit
