file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(shapejit_onnx MODULE ${sources})
target_include_directories(shapejit_onnx SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
precompile_headers(shapejit_onnx <deque> <shapejit/shapejit.hpp> ${CMAKE_CURRENT_SOURCE_DIR}/ort.hpp)
target_link_libraries(shapejit_onnx PRIVATE shapejit shapejit_jit shapejit_settings)
target_link_options(shapejit_onnx PRIVATE LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--no-undefined)
set_target_properties(shapejit_onnx PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS shapejit_onnx LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
