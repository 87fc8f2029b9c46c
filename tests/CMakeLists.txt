find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
if(NOT SHAPEJIT_CUDA)
  list(FILTER test_sources EXCLUDE REGEX "cuda_context_test.cpp$")
endif()
add_executable(shapejit-tests ${test_sources})
target_include_directories(shapejit-tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(shapejit-tests PRIVATE
  shapejit_verify shapejit_templates GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json
  OpenMP::OpenMP_CXX)
target_compile_definitions(shapejit-tests PRIVATE SHAPEJIT_SHARED_LLVM="$<TARGET_FILE:LLVM>")
add_dependencies(shapejit-tests shapejit_cli)
gtest_discover_tests(shapejit-tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DISCOVERY_MODE PRE_TEST
  NO_PRETTY_VALUES)
