add_library(shapejit_templates STATIC
  x86/activation.cpp
  x86/epilogue.cpp
  x86/lane_pairs.cpp
  x86/lanewise_conv.cpp
  x86/micro_kernel.cpp
  x86/matrix_copy.cpp
  x86/vector_memory.cpp
  x86/winograd_matrices.cpp
  x86/winograd_transforms.cpp)
target_link_libraries(shapejit_templates PUBLIC shapejit_jit)

# Makes the files available as shapejit::templates::<function>(), which embedded.hpp declares.
function(embed function)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(OUTPUT ${output} DEPENDS ${ARGN} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DFUNCTION=${function} "-DFILES=${ARGN}" -P ${script})
  target_sources(shapejit_templates PRIVATE ${output})
endfunction()

# -O3 with no passes gives bitcode that is marked for optimization and has had none. Without type-based
# alias analysis, a template may move any element as an integer.
function(embed_bitcode name)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/cpu/${name}.cpp)
  set(bitcode ${CMAKE_CURRENT_BINARY_DIR}/${name}.bc)
  add_custom_command(OUTPUT ${bitcode} DEPENDS ${source} DEPFILE ${bitcode}.d VERBATIM
    COMMAND ${SHAPEJIT_CLANG} -std=c++20 -O3 -Xclang -disable-llvm-passes -emit-llvm -march=x86-64-v3
            -fPIC -fno-exceptions -fno-asynchronous-unwind-tables -fno-stack-protector
            -fno-strict-aliasing -Wall -Wextra -Werror -I${PROJECT_SOURCE_DIR}
            -MD -MF ${bitcode}.d -c ${source} -o ${bitcode})
  embed(${name}_bitcode ${bitcode})
endfunction()

file(GLOB cuda_files CONFIGURE_DEPENDS cuda/*.cu cuda/*.cuh)
embed(cuda_sources ${cuda_files})
embed_bitcode(transpose)
embed_bitcode(local2d)
