file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS expression/*.cpp x86/*.cpp)
add_library(shapejit_templates STATIC ${host_sources})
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
embed(cuda_sources ${cuda_files} ${CMAKE_CURRENT_SOURCE_DIR}/layouts.hpp
  ${CMAKE_CURRENT_SOURCE_DIR}/taps.hpp)
add_cpu_template(transpose)
add_cpu_template(local2d)
