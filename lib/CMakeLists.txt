add_subdirectory(Support)
add_subdirectory(Model)
add_subdirectory(Runtime)
add_subdirectory(Reference)
add_subdirectory(Measure)
add_subdirectory(Tuning)
add_subdirectory(CAPI)
set_target_properties(KGSupport KGRuntime PROPERTIES
                      POSITION_INDEPENDENT_CODE ON)

# Everything below needs LLVM.
if(NOT KERNELGEN_BUILD_COMPILER)
  return()
endif()
add_subdirectory(CodeObject)
add_subdirectory(Emulator)
# The tests put the emulator in a shared library.
set_target_properties(KGCodeObject KGEmulator PROPERTIES
                      POSITION_INDEPENDENT_CODE ON)
add_subdirectory(Layout)
add_subdirectory(Target)
add_subdirectory(Dialect)
add_subdirectory(Builder)
add_subdirectory(Kernels)
add_subdirectory(Transforms)
add_subdirectory(Lowering)
add_subdirectory(Driver)
