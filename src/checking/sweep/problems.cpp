#include "src/checking/sweep/problems.hpp"

#include "shapejit/error.hpp"

namespace shapejit::sweep {
namespace {

template <class... Ops>
struct AllOperations {
  static std::array<Drawer, sizeof...(Ops)> drawers() { return {drawer_of<Ops>()...}; }
};

}  // namespace

DType random_type(Random& random, bool (Type::*suits)() const) {
  for (;;) {
    const Type& type = kTypes[random.between(0, std::ssize(kTypes) - 1)];
    if (suits == nullptr || (type.*suits)()) return type.dtype;
  }
}

Problem with_run_time_extent(const Problem& problem, Random& random) {
  std::vector<Problem> forms;
  for (const std::string_view name : names_of(detail::Varying()).subspan(1)) {
    try {
      forms.push_back(problem.varying(name));
    } catch (const InvalidProblem&) {
      continue;
    }
  }
  return forms.empty() ? problem : forms[random.between(0, std::ssize(forms) - 1)];
}

Problem random_problem(const Target& target, Random& random) {
  std::vector<Drawer> lots;
  for (const Drawer& drawer : detail::WithOperations<AllOperations>::drawers())
    lots.insert(lots.end(), target.is_cuda() ? drawer.gpu_lots : drawer.cpu_lots, drawer);
  const Problem problem = lots[random.between(0, std::ssize(lots) - 1)].draw(target, random);
  const Conv* conv = problem.as<Conv>();
  // On a GPU these have only one template for that, which takes only some of them.
  const bool may_vary = !target.is_cuda() || conv == nullptr ||
                        (conv->pass == ConvPass::forward && conv->x_slope == 1);
  return random.one_in(10) && may_vary ? with_run_time_extent(problem, random) : problem;
}

}  // namespace shapejit::sweep
