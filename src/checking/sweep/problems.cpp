#include "src/checking/sweep/problems.hpp"

namespace shapejit::sweep {
namespace {

template <class... Ops>
struct AllOperations {
  static std::array<Drawer, sizeof...(Ops)> drawers() { return {drawer_of<Ops>()...}; }
};

}  // namespace

DType random_type(Random& random, bool (*suits)(const Type&)) {
  for (;;) {
    const Type& type = kTypes[random.between(0, std::ssize(kTypes) - 1)];
    if (suits == nullptr || suits(type)) return type.dtype;
  }
}

Problem random_problem(const Target& target, Random& random) {
  std::vector<Drawer> lots;
  for (const Drawer& drawer : detail::WithOperations<AllOperations>::drawers())
    lots.insert(lots.end(), target.is_cuda() ? drawer.gpu_lots : drawer.cpu_lots, drawer);
  return lots[random.between(0, std::ssize(lots) - 1)].draw(target, random);
}

}  // namespace shapejit::sweep
