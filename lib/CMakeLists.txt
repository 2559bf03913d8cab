add_subdirectory(Support)
add_subdirectory(Runtime)
add_subdirectory(Operation)
add_subdirectory(Reference)
add_subdirectory(Operations)
add_subdirectory(Model)
add_subdirectory(Measure)
add_subdirectory(Tuning)
add_subdirectory(CAPI)
# The C library and the Python package hold these.
set_target_properties(KGSupport KGRuntime KGOperation KGReference KGOperations
                      PROPERTIES POSITION_INDEPENDENT_CODE ON)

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
add_subdirectory(Kit)
add_subdirectory(Transforms)
add_subdirectory(Lowering)
add_subdirectory(Driver)
add_subdirectory(Doctor)
