# The fuzzers rebuild the code that they aim at with ASan and UBSan, and link the
# ordinary libraries for the rest.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  return()
endif()

function(kg_sanitize target)
  target_compile_options(${target} PRIVATE -O1 -D_GLIBCXX_ASSERTIONS
    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
endfunction()

function(kg_sanitized_copy name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  kg_sanitize(${name})
  target_link_libraries(${name} PUBLIC KGSupport KGUsesLLVM)
  # The linter reads each source once, as its own library builds it.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

function(kg_fuzzer name)
  add_executable(${name} ${ARGN})
  kg_sanitize(${name})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer,address,undefined)
  target_link_libraries(${name} PRIVATE KGSanitized KGRuntime)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                           ${PROJECT_BINARY_DIR}/test/bin)
endfunction()

set(lib ${PROJECT_SOURCE_DIR}/lib)
file(GLOB readers CONFIGURE_DEPENDS
  ${lib}/CodeObject/*.cpp
  ${lib}/Runtime/Gpu/CodeObjectNote.cpp
  ${lib}/Runtime/ManifestReader.cpp
  ${lib}/Runtime/TensorFile.cpp
  ${lib}/Support/Expr*.cpp
  ${lib}/Support/Json.cpp
  ${lib}/Support/Text.cpp)
kg_sanitized_copy(KGSanitized ${readers})

kg_fuzzer(fuzz-readers Readers.cpp)
target_include_directories(fuzz-readers PRIVATE ${lib})

# This one takes minutes to build, and so is built only when asked for.
file(GLOB emulator CONFIGURE_DEPENDS ${lib}/Emulator/*.cpp)
kg_sanitized_copy(KGSanitizedEmulator ${emulator})
target_compile_options(KGSanitizedEmulator PRIVATE -Wno-pass-failed)
kg_fuzzer(fuzz-emulator EXCLUDE_FROM_ALL Emulator.cpp)
target_link_libraries(fuzz-emulator PRIVATE KGSanitizedEmulator)
