# The component "python" is the whole package: the wheel's content, and what the tests import.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.15 REQUIRED CONFIG)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(shapejit_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN shapejit
  ${sources})
get_target_property(nanobind_library shapejit_python LINK_LIBRARIES)
target_compile_options(${nanobind_library} PRIVATE -w)
set_target_properties(shapejit_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH $ORIGIN)
target_link_libraries(shapejit_python PRIVATE shapejit fmt::fmt)
# A RUNPATH would hide the interpreter's own RPATH. Under conda we would then load the system's older
# libstdc++, and a later "import torch" would fail.
target_link_options(shapejit_python PRIVATE LINKER:--disable-new-dtags)
set_property(TARGET shapejit_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN)

set(in_package DESTINATION shapejit COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS shapejit_python shapejit shapejit_cli
  LIBRARY ${in_package} NAMELINK_SKIP RUNTIME ${in_package})
if(TARGET shapejit_onnx)
  install(TARGETS shapejit_onnx LIBRARY ${in_package})
endif()
install(DIRECTORY shapejit/ ${PROJECT_SOURCE_DIR}/licenses ${in_package} PATTERN __pycache__ EXCLUDE)
