# Part of shapejit's build, or a project of its own against an installed copy.
cmake_minimum_required(VERSION 3.25)
project(shapejit-examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(shapejit 0.1 REQUIRED)
  enable_testing()
endif()

# The oldest standards that the public headers support.
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)

foreach(source conv_c.c conv_cpu.cpp conv_gpu.cpp graphs.cpp own_template.cpp)
  cmake_path(GET source STEM name)
  add_executable(example-${name} ${source})
  # For designated initializers.
  target_compile_options(example-${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-pedantic>)
  target_link_libraries(example-${name} PRIVATE shapejit::shapejit)
  add_test(NAME example.${name} COMMAND example-${name})
  set_tests_properties(example.${name} PROPERTIES
    ENVIRONMENT SHAPEJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache
    PASS_REGULAR_EXPRESSION "corner 256, centre 576|the ramp ends at 501.5|block gives 6.06, and the layer 3.00"
    SKIP_REGULAR_EXPRESSION "no GPU to run on")
endforeach()

find_library(ONNXRUNTIME_LIBRARY onnxruntime HINTS ${onnxruntime_ROOT}/lib)
if(ONNXRUNTIME_INCLUDE_DIR AND ONNXRUNTIME_LIBRARY)
  add_executable(example-onnx_session onnx_session.cpp)
  target_include_directories(example-onnx_session SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  target_link_libraries(example-onnx_session PRIVATE ${ONNXRUNTIME_LIBRARY})
  # conda-forge's build needs the newer libstdc++ beside it, which the linker does not look at.
  target_link_options(example-onnx_session PRIVATE LINKER:--allow-shlib-undefined)
endif()
