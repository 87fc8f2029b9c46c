find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
if(NOT SHAPEJIT_CUDA)
  list(FILTER test_sources EXCLUDE REGEX "cuda_context_test.cpp$")
endif()
add_executable(shapejit-tests ${test_sources})
precompile_headers(shapejit-tests <gmock/gmock.h> <random> <shapejit/shapejit.hpp>)
target_include_directories(shapejit-tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(shapejit-tests PRIVATE
  shapejit_sweep shapejit_templates GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json
  OpenMP::OpenMP_CXX)
# Their own code is not what takes time to run, and -O3 doubles the time to build it.
target_compile_options(shapejit-tests PRIVATE -O1)
add_library(fake_driver SHARED fake_driver/driver.cpp)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_driver)
target_compile_definitions(shapejit-tests PRIVATE SHAPEJIT_SHARED_LLVM="$<TARGET_FILE:LLVM>")
add_dependencies(shapejit-tests shapejit_cli fake_driver)
gtest_discover_tests(shapejit-tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST
  NO_PRETTY_VALUES)

add_test(NAME fingerprint COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fingerprint_test.sh ${PROJECT_BINARY_DIR})

# The default plans of problems that the cost models were not fitted to, by their stored times.
function(add_regret_test device folder most_mean least_near)
  add_test(NAME regret.${device} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    COMMAND shapejit-fit regret bench/measurements/${device}.json src/targets/${folder}/${device}.inc
            --most-mean ${most_mean} --least-near ${least_near})
endfunction()
add_regret_test(ice_lake cpu/cores 1.06 0.93)
add_regret_test(zen3 cpu/cores 1.03 0.96)
add_regret_test(zen4 cpu/cores 1.05 0.95)
add_regret_test(zen5 cpu/cores 1.04 0.96)
add_regret_test(hopper gpu/cards 1.065 0.92)

# A program built without the sanitizers cannot load a library built with them.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_BINARY_DIR})
endif()

if(SHAPEJIT_PYTHON)
  find_package(Python REQUIRED)
  set(site ${PROJECT_BINARY_DIR}/python)
  add_custom_target(python-package ALL DEPENDS shapejit_python shapejit_cli $<TARGET_NAME_IF_EXISTS:shapejit_onnx>
    COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --component python --prefix ${site}
            >/dev/null)
  # What pip would write for pyproject.toml's entry point.
  set(metadata ${site}/shapejit-${PROJECT_VERSION}.dist-info)
  file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: shapejit\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nshapejit = shapejit.torch:backend\n")
  file(GLOB python_tests CONFIGURE_DEPENDS python/test_*.py)
  foreach(file IN LISTS python_tests)
    cmake_path(GET file STEM name)
    add_test(NAME python.${name} COMMAND ${Python_EXECUTABLE} -m pytest -q -rs ${file})
    set_tests_properties(python.${name} PROPERTIES ENVIRONMENT PYTHONPATH=${site})
  endforeach()
  # The longest test starts first, so that no core idles at the end.
  set_tests_properties(python.test_manual PROPERTIES COST 100)
endif()
