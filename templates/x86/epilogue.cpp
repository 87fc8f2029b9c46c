#include "templates/x86/epilogue.hpp"

#include "templates/x86/activation.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {

void apply_epilogue(Assembler& a, const Epilogue& epilogue, std::vector<Vector> sums,
                    const Destination& to, int columns) {
  if (epilogue.alpha != 1) {
    for (const Vector& sum : sums) a.vmulps(sum, sum, a.constant(epilogue.alpha));
  }
  if (epilogue.bias) {
    const Vector bias = load_contiguous(a, to.bias, columns);
    for (const Vector& sum : sums) a.vaddps(sum, sum, bias);
  }
  store_rows(a, std::move(sums), to.out, to.view, columns,
             [&](const Vector& sum, const Pieces& where) {
               if (epilogue.beta == 1) {
                 a.vaddps(sum, sum, load(a, to.out, where));
               } else if (epilogue.beta != 0) {
                 const Vector old = load(a, to.out, where);
                 a.vfmadd231ps(sum, old, a.constant(epilogue.beta));
               }
               if (epilogue.residual) a.vaddps(sum, sum, load(a, to.residual, where));
               activate(a, sum, epilogue.act);
             });
}

}  // namespace shapejit::x86
