# The examples are built as C++17, which the public headers support, and run as tests.
foreach(name conv_cpu conv_gpu)
  add_executable(example-${name} ${name}.cpp)
  set_target_properties(example-${name} PROPERTIES CXX_STANDARD 17)
  target_compile_options(example-${name} PRIVATE -Wno-pedantic)  # For designated initializers.
  target_link_libraries(example-${name} PRIVATE shapejit::shapejit)
  add_test(NAME example.${name} COMMAND example-${name})
  set_tests_properties(example.${name} PROPERTIES
    ENVIRONMENT SHAPEJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache
    PASS_REGULAR_EXPRESSION "corner 256, centre 576"
    SKIP_REGULAR_EXPRESSION "no GPU to run on")
endforeach()
