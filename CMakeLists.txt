cmake_minimum_required(VERSION 3.25)
project(shapejit VERSION 0.2.0 DESCRIPTION "Compute kernels specialized at run time on exact shapes"
        LANGUAGES C CXX)

option(SHAPEJIT_CUDA "Support NVIDIA GPUs, if the CUDA toolkit's headers are found" ON)
option(SHAPEJIT_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SHAPEJIT_PYTHON "Build the Python package, which needs nanobind" OFF)
option(SHAPEJIT_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${SHAPEJIT_WERROR}>:-Werror>)
# Many projects that fetch this one set no build type, and its speed should not depend on that.
add_compile_options("$<$<CONFIG:>:-O3;-DNDEBUG>")
# GCC otherwise spends a tenth of the build on collecting its garbage.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=600000>)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)

# Parsing these is up to half of a file's build time.
function(precompile_headers target)
  target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <filesystem> <functional> <map>
    <memory> <mutex> <numeric> <optional> <ranges> <set> <span> <variant> <vector> <fmt/format.h>
    ${ARGN})
endfunction()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
add_subdirectory(jit)
add_subdirectory(templates)
add_subdirectory(src)
include(cmake/install.cmake)
if(ONNXRUNTIME_INCLUDE_DIR)
  add_subdirectory(src/frontends/onnx)
endif()
if(SHAPEJIT_PYTHON)
  add_subdirectory(src/frontends/python)
endif()

if(SHAPEJIT_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
if(SHAPEJIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
