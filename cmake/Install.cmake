# What we offer is all that is installed: the programs, the runtime library and
# its one header.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS kernel-gen)
if(KERNELGEN_BUILD_COMPILER)
  install(TARGETS kernel-opt)
  set_target_properties(kernel-gen kernel-opt PROPERTIES
                        INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(TARGETS kernelgen_rt EXPORT kernelgen COMPONENT runtime
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/kernelgen/kernelgen.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kernelgen COMPONENT runtime)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kernelgen)
install(EXPORT kernelgen NAMESPACE kernelgen:: FILE kernelgenConfig.cmake
        DESTINATION ${package_folder} COMPONENT runtime)
write_basic_package_version_file(kernelgenConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/kernelgenConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT runtime)
