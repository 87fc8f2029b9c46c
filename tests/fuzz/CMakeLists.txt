# Only scripts/fuzz builds these, with clang.
foreach(parser problem manifest entry expression graph)
  add_executable(fuzz-${parser} ${parser}.cpp)
  target_link_libraries(fuzz-${parser} PRIVATE shapejit_verify shapejit_jit)
  target_link_options(fuzz-${parser} PRIVATE -fsanitize=fuzzer)
endforeach()
