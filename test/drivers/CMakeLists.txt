# kg_mock_driver(Name FILE VERSION) builds Mock<Name>.cpp as libFILE.so.VERSION.
function(kg_mock_driver name file version)
  add_library(KGMock${name} SHARED Mock${name}.cpp)
  target_include_directories(KGMock${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/lib/Runtime)
  set_target_properties(KGMock${name} PROPERTIES
    OUTPUT_NAME ${file} SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
endfunction()

kg_mock_driver(Cuda cuda 1)
kg_mock_driver(Hip amdhip64 7)
target_sources(KGMockHip PRIVATE MockHipQueue.cpp)
target_link_libraries(KGMockHip PRIVATE KGEmulator KGRuntime)
# Its LLVM must not mix with that of the program that loads it.
target_link_options(KGMockHip PRIVATE LINKER:--exclude-libs,ALL)

kg_test(Cuda SOURCES CudaTest.cpp LINKS KGMockCuda KGTestHelpers kernelgen_rt)
kg_test(Hip
  SOURCES ../e2e/Harness.cpp HipErrorTest.cpp HipLaunchTest.cpp
          HipPackTest.cpp MoeLayer.cpp
  LINKS KGEmulator KGMockHip KGOperations KGTestHelpers kernelgen_rt)
add_dependencies(HipTests kernel-gen)
set_source_files_properties(../e2e/Harness.cpp PROPERTIES
  COMPILE_DEFINITIONS KERNELGEN_PROGRAM="$<TARGET_FILE:kernel-gen>")
