#include "bench/fma_peak.hpp"

#include <memory>

#include "jit/x86/assembler.hpp"

namespace shapejit::bench {

FmaLoop make_fma_loop(const Target& target) {
  constexpr int kChains = 12;
  constexpr int kTurns = 100'000;
  x86::Assembler a(target.architecture().name() == "cpu:avx512" ? x86::Isa::avx512
                                                                : x86::Isa::avx2);
  a.function([&] {
    const x86::Vector factor = a.vector();
    a.vmovups(factor, a.constant(0.37));
    std::vector<x86::Vector> sums;
    for (int i = 0; i < kChains; ++i) sums.push_back(a.zeros());
    a.repeat(kTurns, {}, [&] {
      for (const x86::Vector& sum : sums) a.vfmadd231(sum, factor, factor);
    });
  });
  const auto code = std::make_shared<x86::CodeBlock>(a.finish(nullptr));
  return {[code](void*) { code->function_at<void()>(0)(); },
          static_cast<double>(kChains) * kTurns * a.lanes()};
}

}  // namespace shapejit::bench
