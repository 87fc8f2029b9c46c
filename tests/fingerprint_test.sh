#!/usr/bin/env bash
# A copy of the sources shares the build's cache, until a generator or one of its flags changes.
set -euxo pipefail
source=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$source"/{CMakeLists.txt,cmake,include,jit,licenses,src,templates} "$work"
cd "$work"
cmake -B build -G Ninja -DSHAPEJIT_TESTS=OFF

identity=src/build_identity.cpp
ninja -C build $identity
cmp "$1/$identity" build/$identity

# NVRTC's flags, clang's flags, LLVM's pipeline, each kind of template, and a planner.
for file in jit/nvrtc/compiler.cpp templates/CMakeLists.txt jit/orc/specializer.cpp \
  templates/cuda/product/finish.cuh templates/cuda/transpose/transpose.cu templates/cpu/plane.hpp src/targets/gpu/tiling.hpp; do
  before=$(<build/$identity)
  echo >>$file
  rm build/$identity
  ninja -C build $identity
  [[ $(<build/$identity) != "$before" ]]
done
