# The peers are optional, and only this folder links them. scripts/bench sets these two folders.
set(SHAPEJIT_CPU_PEERS_DIR "" CACHE PATH "A conda prefix with oneDNN, OpenBLAS, LIBXSMM and glibc")
set(SHAPEJIT_CUDNN_DIR "" CACHE PATH "A prefix with cuDNN 9")

add_executable(shapejit-compare convolution.cpp roofline.cpp main.cpp race.cpp scoreboard.cpp)
target_link_libraries(shapejit-compare
  PRIVATE shapejit_verify CLI11::CLI11 nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)

function(add_peer source prefix library)
  target_sources(shapejit-compare PRIVATE ${source})
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -isystem${prefix}/include)
  target_link_libraries(shapejit-compare PRIVATE -L${prefix}/lib -l:${library} -Wl,-rpath,${prefix}/lib)
endfunction()

if(SHAPEJIT_CPU_PEERS_DIR)
  add_peer(onednn.cpp ${SHAPEJIT_CPU_PEERS_DIR} libdnnl.so)
  add_peer(openblas.cpp ${SHAPEJIT_CPU_PEERS_DIR} libopenblas.so)
  add_peer(libxsmm.cpp ${SHAPEJIT_CPU_PEERS_DIR} libxsmm.so)
  set_property(SOURCE main.cpp APPEND PROPERTY COMPILE_DEFINITIONS SHAPEJIT_BENCH_CPU_PEERS)
  # These builds need a newer libstdc++ and glibc than Debian 12 has, so the whole program runs on the
  # prefix's. That also gives every library the same OpenMP runtime.
  set(glibc ${SHAPEJIT_CPU_PEERS_DIR}/x86_64-conda-linux-gnu/sysroot/lib64)
  target_link_options(shapejit-compare PRIVATE
    LINKER:--allow-shlib-undefined LINKER:--disable-new-dtags
    LINKER:--dynamic-linker,${glibc}/ld-linux-x86-64.so.2
    LINKER:-rpath,${glibc}:${SHAPEJIT_CPU_PEERS_DIR}/lib:/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
endif()

if(SHAPEJIT_CUDNN_DIR AND SHAPEJIT_CUDA)
  add_peer(cudnn.cpp ${SHAPEJIT_CUDNN_DIR} libcudnn.so.9)
  target_sources(shapejit-compare PRIVATE cublas.cpp)
  target_link_libraries(shapejit-compare PRIVATE CUDA::cublasLt)
  set_property(SOURCE main.cpp APPEND PROPERTY COMPILE_DEFINITIONS SHAPEJIT_BENCH_GPU_PEERS)
  target_include_directories(shapejit-compare SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

# It has its own copy of the library, so that it can change the coefficients under the planners.
file(GLOB fit_sources CONFIGURE_DEPENDS fit/*.cpp)
add_executable(shapejit-fit ${fit_sources} $<TARGET_OBJECTS:shapejit>
  $<TARGET_OBJECTS:shapejit_verify_objects>)
target_link_libraries(shapejit-fit PRIVATE
  shapejit_settings shapejit_templates shapejit_orc CLI11::CLI11 nlohmann_json::nlohmann_json)
target_link_options(shapejit-fit PRIVATE LINKER:--gc-sections)

add_executable(shapejit-latency latency.cpp)
target_link_libraries(shapejit-latency PRIVATE shapejit shapejit_settings)

add_executable(shapejit-varying varying.cpp)
target_link_libraries(shapejit-varying PRIVATE shapejit_verify)

add_executable(shapejit-expressions expressions.cpp)
target_link_libraries(shapejit-expressions PRIVATE shapejit_verify)

add_executable(shapejit-against against.cpp)
target_link_libraries(shapejit-against PRIVATE shapejit_verify ${CMAKE_DL_LIBS})

add_executable(shapejit-function-errors function_errors.cpp)
target_link_libraries(shapejit-function-errors PRIVATE shapejit_sweep)

add_executable(shapejit-cache-cost cache.cpp)
target_link_libraries(shapejit-cache-cost PRIVATE shapejit shapejit_jit)

if(SHAPEJIT_CUDA)
  add_executable(shapejit-launch-cost launch_cost.cpp)
  target_include_directories(shapejit-launch-cost SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(shapejit-launch-cost PRIVATE shapejit_verify)
endif()
