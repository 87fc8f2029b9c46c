// A prelude may declare any variable name not as a number but as a Given: a word of the kernel's
// second parameter, which converts to the number. A generic kernel has every extent, stride and
// option so, and one with a run-time extent those that follow from it.
//
// So templates use such names in `if` and `const`, never in `if constexpr` or `constexpr`, unless
// through known_or(). A specialized kernel loses nothing by that.
#pragma once

#include "templates/cuda/common/ptx.cuh"

#define QUOTED(name) #name
#define NAME_OF(kernel) QUOTED(kernel)

// Naming the parameter as PTX does spares passing it through every function. They are all inlined.
template <class Value, int kWord>
struct Given {
  DEVICE operator Value() const {
    u64 word;
    asm("ld.param.b64 %0, [" NAME_OF(KERNEL) "_param_1+%1];" : "=l"(word) : "n"(8 * kWord));
    return reinterpret_cast<Value&>(word);
  }
};

template <int kCount>
struct GivenWords {
  u64 words[kCount];
};

#define AND_GIVEN , const __grid_constant__ GivenWords<kGivenWords>

template <class Value, int kWord, class Fallback>
DEVICE constexpr Value known_or(Given<Value, kWord>, Fallback fallback) {
  return fallback;
}

// In a generic kernel, a List holds the numbers of its words.
template <Index kWord>
DEVICE Index entry() {
  if constexpr (kGeneric) return Given<Index, kWord>{};
  return kWord;
}
