add_library(shapejit_templates STATIC
  expression/approximations.cpp
  expression/functions.cpp
  expression/program.cpp
  x86/chains.cpp
  x86/epilogue.cpp
  x86/evaluate.cpp
  x86/finish.cpp
  x86/lane_pairs.cpp
  x86/lanewise_conv.cpp
  x86/micro_kernel.cpp
  x86/matrix_copy.cpp
  x86/vector_memory.cpp
  x86/winograd_matrices.cpp
  x86/winograd_transforms.cpp)
target_link_libraries(shapejit_templates PUBLIC shapejit_jit)
precompile_headers(shapejit_templates <xbyak/xbyak.h>)

# Makes the files available as shapejit::templates::<function>(), which embedded.hpp declares.
function(embed function)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
  add_custom_command(OUTPUT ${output} DEPENDS ${ARGN} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DFUNCTION=${function} "-DFILES=${ARGN}"
            -DROOT=${PROJECT_SOURCE_DIR} -P ${script})
  target_sources(shapejit_templates PRIVATE ${output})
endfunction()

# Without type-based alias analysis, a template may move any element as an integer.
function(compile_with_clang name output)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/cpu/${name}.cpp)
  add_custom_command(OUTPUT ${output} DEPENDS ${source} DEPFILE ${output}.d VERBATIM
    COMMAND ${SHAPEJIT_CLANG} -std=c++20 -O3 ${ARGN} -march=x86-64-v3 -fPIC -fno-exceptions
            -fno-stack-protector -fstack-clash-protection -fno-strict-aliasing -Wall -Wextra -Werror
            -I${PROJECT_SOURCE_DIR} -MD -MF ${output}.d -c ${source} -o ${output})
endfunction()

function(add_cpu_template name)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${name})
  # -O3 with no passes gives bitcode that is marked for optimization and has had none.
  compile_with_clang(${name} ${stem}.bc
    -Xclang -disable-llvm-passes -emit-llvm -fno-asynchronous-unwind-tables)
  embed(${name}_bitcode ${stem}.bc)
  # Loops that are to be unrolled whole have no constant count here.
  compile_with_clang(${name}_generic ${stem}_generic.o -fvisibility=hidden -Wno-pass-failed)
  target_sources(shapejit_templates PRIVATE ${stem}_generic.o)
endfunction()

file(GLOB_RECURSE cuda_files CONFIGURE_DEPENDS cuda/*.cu cuda/*.cuh)
embed(cuda_sources ${cuda_files} ${CMAKE_CURRENT_SOURCE_DIR}/layouts.hpp)
add_cpu_template(transpose)
add_cpu_template(local2d)
