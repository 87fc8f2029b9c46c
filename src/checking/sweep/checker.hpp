#pragma once

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "shapejit/runtime.hpp"
#include "src/checking/sweep/graph_trial.hpp"
#include "src/checking/sweep/random.hpp"
#include "src/checking/verify/trial.hpp"

namespace shapejit::sweep {

/// What plans have in common that differ only in their numbers.
inline std::string family_of(const PlanSummary& plan) {
  std::string words = plan.name;
  std::erase_if(words, [](char c) { return c >= '0' && c <= '9'; });
  return plan.algorithm + ": " + words;
}

/// Removes one of the plans and returns its name. Every family among them is as likely.
std::string draw_plan(std::vector<PlanSummary>& plans, Random& random);

/// A problem's two sets of operands, each against an unmapped page. The first has the page after
/// it, and values of both signs. The second has it before, values of one sign, and the residual in
/// place. A problem with a run-time extent has further sets, at other values of that.
class Trials {
 public:
  Trials(const Problem& problem, const Target& target, std::uint64_t seed);

  /// The verdict of the first that fails, if any does.
  verify::Verdict check(const Kernel& kernel);

 private:
  std::list<verify::Trial> trials_;
};

struct Rules {
  Target target;
  std::uint64_t seed = 1;
  /// How many of a problem's plans may take a compiler.
  int most_compiled = 0;
  bool generic = false;
  int threads = 3;  ///< Of a CPU kernel. An odd number cuts its work unevenly.
  /// If there is one, only the plans most like it are checked.
  std::string suspect{};
};

/// Holds kernels to the f64 reference.
class Checker {
 public:
  /// Hears of each plan before it is built, as a faulty one may end the process. The subject is a
  /// problem's line or a graph's text, which it first hears of with no plan.
  using Starting = std::function<void(const std::string& subject, const std::string& plan)>;

  Checker(Rules rules, Starting starting);

  /// What is wrong with the last plan started; empty if all were right.
  std::string check(const Problem& problem) const;
  std::string check(const GraphTrial& graph) const;

 private:
  Rules rules_;
  Starting starting_;
  Runtime runtime_;
};

}  // namespace shapejit::sweep
