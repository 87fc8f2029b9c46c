// One launch's nest, and the host's side of templates/cuda/nest/views.cuh.
#pragma once

#include "src/core/nest_problem.hpp"
#include "src/targets/gpu/recipe.hpp"

namespace shapejit::gpu {

struct NestStage {
  /// `others` are the same problem at the sampled_extents() of a run-time extent.
  NestStage(const NestProblem& own, std::span<const NestProblem> others,
            const Architecture& its_gpu);

  const Nest& own() const { return alike.front(); }
  template <class Change>
  void change_each(const Change& change) {
    for (Nest& nest : alike) change(nest);
  }
  /// Leaves only x and y.
  void drop_formula();

  /// How many elements of a view can move at once, in vectors of `width` along a loop.
  int64_t access(int view, std::size_t loop, int64_t width) const;
  /// The widest vectors that suit the types of x and y.
  int64_t widest() const;
  bool is_multiple(std::size_t loop, int64_t width) const;
  bool needs_wide_index() const;
  /// Per element, besides its loads and stores.
  double formula_operations() const;

  /// With all that views.cuh and statistics.cuh need.
  RecipeStep step(std::string_view template_name, std::size_t vector_loop, int64_t width) const;

  /// Adds the part of that which is for views.cuh, but for the types.
  void declare_views(RecipeStep& step, std::size_t vector_loop, int64_t width) const;

  /// The problem's own nest comes first, and the largest last. Code must suit all of them.
  std::vector<Nest> alike;
  SharedFormula formula;
  DType formula_type;  ///< Which decides how exact its functions are.
  int64_t alignment;
  Addresses views;
  Architecture gpu;
  /// It has one choice, whose code suits as many other extents as it can.
  bool is_generic = false;
};

/// The work of one launch.
struct NestDemand {
  int64_t blocks, threads, registers;
  double instructions;  ///< Of a thread.
  double bytes;
  int cluster_barriers = 0;
};

double seconds_of(const NestDemand& demand, const Architecture& gpu);

/// A choice of a template's parameters. It appends its launches to a recipe, for the stage that it
/// was made for or for that at another value of the run-time extent.
using NestChoice = std::function<void(const NestStage& stage, Recipe& recipe)>;

/// Each takes a stage that is not yet simplified.
std::vector<NestChoice> map_choices(const NestStage& stage);
std::vector<NestChoice> rows_choices(const NestStage& stage);

/// Of those with the least estimate at the stage's own extent.
NestChoice best_of(const std::vector<NestChoice>& choices, const NestStage& stage);

}  // namespace shapejit::gpu
