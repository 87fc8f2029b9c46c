# Everything installed finds the rest by relative paths, so the prefix may be moved.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shapejit)
install(TARGETS shapejit EXPORT shapejit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT shapejit NAMESPACE shapejit:: FILE shapejit-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(shapejit-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shapejit-config-version.cmake DESTINATION ${package_dir})
install(DIRECTORY include/shapejit TYPE INCLUDE)
install(DIRECTORY licenses TYPE DOC)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET shapejit_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS shapejit_cli)

file(RELATIVE_PATH to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/shapejit.pc.in shapejit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/shapejit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
