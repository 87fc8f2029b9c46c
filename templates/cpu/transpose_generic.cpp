// The generic transposes, which are compiled with the library and read their nest at run time.
#include "templates/cpu/transpose_tiles.hpp"

namespace shapejit {
namespace {

template <class T>
void transpose(const TransposeNest* __restrict nest, const void* __restrict x, void* __restrict y,
               int64_t begin, int64_t end) {
  move_tiles(*nest, static_cast<const T*>(x), static_cast<T*>(y), begin, end);
}

}  // namespace

constinit const std::array<TransposeFunction*, 5> kGenericTransposes = {
    transpose<std::uint8_t>, transpose<std::uint16_t>, transpose<std::uint32_t>,
    transpose<std::uint64_t>, transpose<Bytes16>};

}  // namespace shapejit
