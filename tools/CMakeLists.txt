add_subdirectory(kernel-gen)
if(KERNELGEN_BUILD_COMPILER)
  add_subdirectory(kernel-opt)
endif()
