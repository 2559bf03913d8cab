cmake_minimum_required(VERSION 3.25)
project(kernel-gen VERSION 0.1.0 LANGUAGES C CXX)

include(CMakeDependentOption)
option(KERNELGEN_BUILD_COMPILER
       "Build the compiler and the emulator, which need LLVM" ON)
cmake_dependent_option(KERNELGEN_BUILD_TESTS "Build the tests" ON
                       KERNELGEN_BUILD_COMPILER OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(Threads REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2.1 REQUIRED)

include(cmake/KernelGen.cmake)
if(KERNELGEN_BUILD_COMPILER)
  include(cmake/MLIR.cmake)
endif()

add_subdirectory(lib)
add_subdirectory(tools)
include(cmake/Install.cmake)
if(KERNELGEN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
  if(KERNELGEN_BUILD_COMPILER)
    add_subdirectory(bench)
  endif()
endif()
