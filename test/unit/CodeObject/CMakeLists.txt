find_program(KERNELGEN_CLANG clang REQUIRED
             HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH)

# Builds code objects with clang, for these tests and the emulator's.
add_library(KGTestToolchain STATIC Toolchain.cpp)
target_include_directories(KGTestToolchain PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(KGTestToolchain PRIVATE
                           KERNELGEN_CLANG="${KERNELGEN_CLANG}")
target_link_libraries(KGTestToolchain PUBLIC KGSupport PRIVATE KGUsesLLVM)

kg_test(CodeObject SOURCES CodeObjectTest.cpp HazardTest.cpp
        LINKS KGCodeObject KGTestToolchain)
