find_package(fmt 9 REQUIRED)
find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_path(XBYAK_INCLUDE_DIR xbyak/xbyak.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# Bitcode is only readable by the LLVM that wrote it, or a later one, so clang comes from the same place.
find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
find_program(SHAPEJIT_CLANG clang++ PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)

if(SHAPEJIT_CUDA)
  # Only cuda.h and nvrtc.h are needed: the driver and NVRTC are opened at run time.
  find_package(CUDAToolkit 12.4 QUIET)
  if(CUDAToolkit_FOUND)
    message(STATUS "shapejit: building for CPUs and NVIDIA GPUs, with CUDA ${CUDAToolkit_VERSION}")
  else()
    message(NOTICE "shapejit: found no CUDA toolkit 12.4 or later, so this build is CPU-only")
    set(SHAPEJIT_CUDA OFF)
  endif()
else()
  message(NOTICE "shapejit: SHAPEJIT_CUDA is off, so this build is CPU-only")
endif()

# Only its headers are needed: ONNX Runtime loads the provider, and hands it its functions.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h HINTS ${onnxruntime_ROOT}/include
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(NOTICE "shapejit: found no headers of ONNX Runtime 1.24 or later, so this build has no provider")
endif()
