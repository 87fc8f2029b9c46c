#!/usr/bin/env bash
# Installs a build, moves the prefix, and uses it in each of the ways that the manual offers.
set -euxo pipefail
source=$(realpath "$(dirname "$0")/..")
build=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export SHAPEJIT_CACHE_DIR=$work/cache

cmake --install "$build" --prefix first
mv first prefix
library=$(find "$work/prefix" -name libshapejit.so)
[[ $(readelf -d "$library") =~ soname:\ \[libshapejit\.so\.[0-9] ]]
[[ -s prefix/share/doc/shapejit/licenses/llvm.txt ]]
if nm -DC --defined-only "$library" | grep -vE ' (shapejit_|((typeinfo|typeinfo name|vtable) for )?shapejit::)'; then exit 1; fi
if grep -rIF "$source" prefix || ldd prefix/bin/shapejit | grep -F "$build"; then exit 1; fi
prefix/bin/shapejit bench 'transpose shape=8x9'

cmake -S "$source/examples" -B examples -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix"
cmake --build examples
ctest --test-dir examples --output-on-failure --no-tests=error

export PKG_CONFIG_PATH=${library%/*}/pkgconfig
read -ra flags < <(pkg-config --cflags --libs shapejit)
cc -std=c99 -Wall -Wpedantic -Werror "$source/examples/conv_c.c" "${flags[@]}" -o conv
[[ $(LD_LIBRARY_PATH=${library%/*} ./conv) == *"corner 256, centre 576" ]]

# Only configured, as building would take as long again as the library did.
mkdir fetching
cat >fetching/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.25)
project(fetching CXX)
include(FetchContent)
FetchContent_Declare(shapejit SOURCE_DIR "$source")
FetchContent_MakeAvailable(shapejit)
add_executable(conv "$source/examples/conv_cpu.cpp")
target_link_libraries(conv shapejit::shapejit)
END
cmake -S fetching -B fetching/build -G Ninja
[[ $(ninja -C fetching/build -t commands conv | grep kernel.cpp.o.d) == *" -O3 "* ]]
