find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(MLIR REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/mlir)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)
include(cmake/StaticLLVM.cmake)

# kg_tablegen(SOURCE STEM KIND) generates STEM.h.inc and STEM.cpp.inc, and adds
# them to `tablegen_outputs`.
function(kg_tablegen source stem kind)
  kg_run_tablegen(${source} ${stem}.h.inc -gen-${kind}-decls)
  kg_run_tablegen(${source} ${stem}.cpp.inc -gen-${kind}-defs)
  set(tablegen_outputs ${tablegen_outputs} ${stem}.h.inc ${stem}.cpp.inc
      PARENT_SCOPE)
endfunction()

function(kg_run_tablegen source output)
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${output}
    COMMAND mlir-tblgen ${ARGN} ${source} -I ${PROJECT_SOURCE_DIR}/include
            -I ${LLVM_INCLUDE_DIR} -o ${output} -d ${output}.d
            --write-if-changed
    DEPENDS ${source}
    DEPFILE ${output}.d)
endfunction()

# MLIR's headers take most of each file's compile time, so they are compiled
# once, for this otherwise empty library.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/MLIRHeaders.cpp CONTENT "")
add_library(KGMLIRHeaders OBJECT ${PROJECT_BINARY_DIR}/MLIRHeaders.cpp)
target_link_libraries(KGMLIRHeaders PUBLIC KGUsesLLVM)
target_precompile_headers(KGMLIRHeaders PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/LLVMIR/LLVMDialect.h>
  <mlir/Dialect/Math/IR/Math.h>
  <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/IR/ImplicitLocOpBuilder.h>
  <mlir/IR/Matchers.h>
  <mlir/Pass/Pass.h>
  <mlir/Transforms/DialectConversion.h>)
target_compile_options(KGMLIRHeaders PRIVATE
  $<$<CXX_COMPILER_ID:Clang>:-Xclang -fno-pch-timestamp>)

# A kg_library that uses MLIR. Only the parts of MLIR that we use are linked,
# and statically: loading all of it would take longer than compiling a kernel.
function(kg_mlir_library name)
  kg_library(${name} ${ARGN})
  target_link_libraries(KG${name} PUBLIC KGUsesLLVM)
  target_include_directories(KG${name} SYSTEM PUBLIC
                             ${PROJECT_BINARY_DIR}/include)
  target_precompile_headers(KG${name} REUSE_FROM KGMLIRHeaders)
endfunction()
