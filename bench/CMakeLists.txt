# The peers are optional, and only this folder links them. scripts/bench sets these two folders.
set(SHAPEJIT_CPU_PEERS_DIR "" CACHE PATH "A conda prefix with the CPU peers, to compare with")
set(SHAPEJIT_CUDNN_DIR "" CACHE PATH "A prefix with cuDNN 9, to compare with")

add_executable(shapejit-compare main.cpp race.cpp scoreboard.cpp)
target_link_libraries(shapejit-compare
  PRIVATE shapejit_verify CLI11::CLI11 nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

function(add_peer name prefix library)
  string(TOUPPER ${name} upper)
  target_sources(shapejit-compare PRIVATE ${name}.cpp)
  set_property(SOURCE main.cpp APPEND PROPERTY COMPILE_DEFINITIONS SHAPEJIT_BENCH_${upper})
  set_property(SOURCE ${name}.cpp APPEND PROPERTY COMPILE_OPTIONS -isystem${prefix}/include)
  target_link_libraries(shapejit-compare PRIVATE -L${prefix}/lib -l:${library} -Wl,-rpath,${prefix}/lib)
endfunction()

if(SHAPEJIT_CPU_PEERS_DIR)
  add_peer(onednn ${SHAPEJIT_CPU_PEERS_DIR} libdnnl.so)
  # It needs its prefix's newer libstdc++, which the run path supplies, along with one libgomp for all.
  target_link_options(shapejit-compare PRIVATE LINKER:--allow-shlib-undefined)
endif()

if(SHAPEJIT_CUDNN_DIR AND SHAPEJIT_CUDA)
  add_peer(cudnn ${SHAPEJIT_CUDNN_DIR} libcudnn.so.9)
  target_include_directories(shapejit-compare SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()
