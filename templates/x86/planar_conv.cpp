#include "templates/x86/planar_conv.hpp"

#include "templates/x86/chains.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {
namespace {

class PlanarEmitter {
 public:
  PlanarEmitter(Assembler& assembler, const PlanarProduct& product) : a_(assembler), p_(product) {}

  /// A tile's pixels stay in L1 while the strips pass.
  void emit() {
    const int64_t tile = even_part(p_.vectors, PlanarProduct::tile_vectors(a_.isa(), p_.strip));
    const int64_t bytes = tile * a_.vector_bytes();
    a_.with_register([&](const Xbyak::Reg64& taken) {
      pixels_ptr_ = taken;
      a_.for_parts(p_.vectors, tile, {{planes_ptr_, bytes}, {sums_ptr_, bytes}, {y_ptr_, bytes}},
                   [&](int64_t vectors) {
                     a_.for_parts(p_.filters, p_.strip,
                                  {{weights_ptr_, p_.strip_bytes},
                                   {sums_ptr_, p_.strip * p_.sums_bytes},
                                   {y_ptr_, p_.strip * p_.y_plane_bytes}},
                                  [&](int64_t filters) { multiply_tile(filters, vectors); });
                   });
    });
  }

 private:
  void multiply_tile(int64_t filters, int64_t vectors) {
    constexpr int64_t kUnrolled = 4;
    if (p_.y_plane_bytes != 0)
      prefetch_rows(a_, {y_ptr_}, {p_.y_plane_bytes / kFloatBytes}, filters, vectors * a_.lanes());
    std::vector<Vector> sums;
    for (int64_t i = 0; i < filters * vectors; ++i) sums.push_back(a_.zeros());
    Chains::emit(a_, {sums.begin(), sums.end()}, p_.steps, [&](Chains& chains) {
      a_.for_parts(p_.steps, kUnrolled,
                   {{weights_ptr_, kUnrolled * p_.strip * kFloatBytes},
                    {offsets_ptr_, kUnrolled * kOffsetBytes}},
                   [&](int64_t steps) {
                     chains.make_room(steps);
                     for (int64_t step = 0; step < steps; ++step)
                       multiply_step(sums, vectors, step);
                   });
    });
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const Pointer to{sums_ptr_, i / vectors * p_.sums_bytes + i % vectors * a_.vector_bytes()};
      if (p_.adds) a_.vaddps(sums[i], sums[i], a_.at(to));
      a_.vmovups(a_.at(to), sums[i]);
    }
  }

  /// The sums are [filter][vector].
  void multiply_step(const std::vector<Vector>& sums, int64_t vectors, int64_t step) {
    a_.mov(pixels_ptr_.cvt32(), a_.dword[offsets_ptr_ + step * kOffsetBytes]);
    a_.add(pixels_ptr_, planes_ptr_);
    std::vector<Vector> pixels;
    for (int64_t v = 0; v < vectors; ++v)
      a_.vmovups(pixels.emplace_back(a_.vector()), a_.at({pixels_ptr_, v * a_.vector_bytes()}));
    const Vector weight = a_.vector();
    for (int64_t filter = 0; filter < std::ssize(sums) / vectors; ++filter) {
      a_.vbroadcast(weight, a_.at({weights_ptr_, (step * p_.strip + filter) * kFloatBytes}));
      for (int64_t v = 0; v < vectors; ++v)
        a_.vfmadd231ps(sums[filter * vectors + v], pixels[v], weight);
    }
  }

  static constexpr int64_t kOffsetBytes = sizeof(std::int32_t);

  Assembler& a_;
  const PlanarProduct& p_;
  Xbyak::Reg64 planes_ptr_ = a_.rdi;
  Xbyak::Reg64 weights_ptr_ = a_.rsi;
  Xbyak::Reg64 sums_ptr_ = a_.rdx;
  Xbyak::Reg64 offsets_ptr_ = a_.rcx;
  Xbyak::Reg64 y_ptr_ = a_.r8;
  Xbyak::Reg64 pixels_ptr_;
};

}  // namespace

std::size_t emit_planar_product(Assembler& a, const PlanarProduct& product) {
  return a.function([&] { PlanarEmitter(a, product).emit(); });
}

}  // namespace shapejit::x86
