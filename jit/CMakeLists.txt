add_library(shapejit_jit STATIC
  background.cpp
  compiler_scope.cpp
  files.cpp
  fork.cpp
  cache/disk_cache.cpp
  cache/entry.cpp
  cache/folder.cpp
  cache/hash.cpp
  nvrtc/parameters.cpp
  nvrtc/ptx_repair.cpp
  x86/arena.cpp
  x86/assembler.cpp
  x86/perf_map.cpp)
target_include_directories(shapejit_jit SYSTEM PUBLIC ${XBYAK_INCLUDE_DIR} PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(shapejit_jit PUBLIC XBYAK_NO_OP_NAMES PRIVATE XXH_INLINE_ALL)
target_link_libraries(shapejit_jit PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

if(SHAPEJIT_CUDA)
  target_sources(shapejit_jit PRIVATE
    nvrtc/borrowed_memory.cpp
    nvrtc/compiler.cpp
    nvrtc/device.cpp
    nvrtc/driver.cpp
    nvrtc/function.cpp
    nvrtc/graph.cpp
    nvrtc/tensor_map.cpp)
  target_include_directories(shapejit_jit SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
else()
  target_sources(shapejit_jit PRIVATE nvrtc/no_cuda.cpp)
endif()

# Apart from the rest, so that only the shared library links LLVM.
add_library(shapejit_orc STATIC orc/linker.cpp orc/specializer.cpp)
target_include_directories(shapejit_orc SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
llvm_map_components_to_libnames(llvm_libraries OrcJIT Passes BitReader X86CodeGen)
target_link_libraries(shapejit_orc PRIVATE shapejit_jit ${llvm_libraries})
