set(library_folders core graph operations runtime targets tuner)

list(TRANSFORM library_folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS ${patterns})

list(TRANSFORM library_folders APPEND /*.?pp OUTPUT_VARIABLE patterns)
list(APPEND patterns targets/*.inc)
foreach(pattern *.?pp *.cu *.cuh CMakeLists.txt)
  list(APPEND patterns ${PROJECT_SOURCE_DIR}/jit/${pattern} ${PROJECT_SOURCE_DIR}/templates/${pattern})
endforeach()
file(GLOB_RECURSE generator_files CONFIGURE_DEPENDS ${patterns})
set(identity ${CMAKE_CURRENT_BINARY_DIR}/build_identity.cpp)
set(script ${PROJECT_SOURCE_DIR}/cmake/fingerprint.cmake)
add_custom_command(OUTPUT ${identity} DEPENDS ${generator_files} ${script} VERBATIM
  COMMENT "Fingerprinting the code generators"
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${identity} -DVERSION=${PROJECT_VERSION} "-DFILES=${generator_files}"
          -P ${script})

# Each folder of operations/ is found here, so that a new one is listed nowhere else.
file(GLOB operation_headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} operations/*/operation.hpp)
list(TRANSFORM operation_headers REPLACE ".+" "#include \"\\0\"\n")
list(JOIN operation_headers "" includes)
file(CONFIGURE OUTPUT generated/all_operations.hpp CONTENT "${includes}")

# The tool reads the environment and judges entries as the library does, with its own copy of these.
set(settings_sources core/checks.cpp core/values.cpp runtime/openmp_executor.cpp runtime/settings.cpp)
list(TRANSFORM settings_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(REMOVE_ITEM library_sources ${settings_sources})
add_library(shapejit_settings OBJECT ${settings_sources} ${identity})
target_link_libraries(shapejit_settings PUBLIC fmt::fmt OpenMP::OpenMP_CXX)

# References, guarded memory and timers. The library's tuner has one hidden copy of them, and the
# tool, the tests and the benchmarks another.
file(GLOB_RECURSE verify_sources CONFIGURE_DEPENDS checking/verify/*.cpp)
add_library(shapejit_verify_objects OBJECT ${verify_sources})
target_link_libraries(shapejit_verify_objects PRIVATE shapejit_jit)
precompile_headers(shapejit_verify_objects <shapejit/shapejit.hpp>)

add_library(shapejit SHARED ${library_sources} $<TARGET_OBJECTS:shapejit_verify_objects>)
add_library(shapejit::shapejit ALIAS shapejit)
precompile_headers(shapejit <xbyak/xbyak.h> <shapejit/shapejit.hpp> <src/core/operation.hpp>)
# GCC would clear a call's operands with "rep stos", which takes as long as a small product.
set_source_files_properties(runtime/c_api.cpp runtime/kernel.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-mstringop-strategy=libcall>)
# The soname is that of the C API, which never changes. include/shapejit/export.hpp guards C++.
set_target_properties(shapejit PROPERTIES SOVERSION 0.1
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(shapejit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(shapejit PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_compile_features(shapejit INTERFACE cxx_std_17)
target_link_libraries(shapejit PRIVATE shapejit_settings shapejit_templates shapejit_orc)
# Our LLVM stays hidden, so that it cannot meet another one in the process.
target_link_options(shapejit PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:--as-needed
  LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_library(shapejit_verify STATIC $<TARGET_OBJECTS:shapejit_verify_objects>)
target_link_libraries(shapejit_verify PUBLIC shapejit shapejit_jit shapejit_settings)

file(GLOB_RECURSE sweep_sources CONFIGURE_DEPENDS checking/sweep/*.cpp)
add_library(shapejit_sweep STATIC ${sweep_sources})
target_link_libraries(shapejit_sweep PUBLIC shapejit_verify shapejit_templates)
precompile_headers(shapejit_sweep <shapejit/shapejit.hpp>)

file(GLOB cli_sources CONFIGURE_DEPENDS frontends/cli/*.cpp)
add_executable(shapejit_cli ${cli_sources})
set_target_properties(shapejit_cli PROPERTIES OUTPUT_NAME shapejit)
target_compile_definitions(shapejit_cli PRIVATE SHAPEJIT_LLVM_VERSION="${LLVM_PACKAGE_VERSION}")
target_link_libraries(shapejit_cli
  PRIVATE shapejit_settings shapejit_sweep CLI11::CLI11 nlohmann_json::nlohmann_json)
precompile_headers(shapejit_cli <shapejit/shapejit.hpp> <nlohmann/json.hpp>)

# Their own code is not what takes time to run, and -O3 doubles the time to build it.
target_compile_options(shapejit_sweep PRIVATE -O1)
target_compile_options(shapejit_cli PRIVATE -O1)
