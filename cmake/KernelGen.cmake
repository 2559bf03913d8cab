add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -Wno-missing-field-initializers)

# kg_library(Name SOURCES ... [LINKS ...]) defines the static library KG<Name>.
function(kg_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  add_library(KG${name} STATIC ${ARG_SOURCES})
  target_include_directories(KG${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(KG${name} PUBLIC ${ARG_LINKS})
endfunction()

# kg_test(Name SOURCES ... LINKS ...) defines the GoogleTest program <Name>Tests.
# Optimising it would take longer than running it, unless it is COMPUTING.
function(kg_test name)
  cmake_parse_arguments(ARG "COMPUTING" "" "SOURCES;LINKS" ${ARGN})
  add_executable(${name}Tests ${ARG_SOURCES})
  target_link_libraries(${name}Tests PRIVATE ${ARG_LINKS} GTest::gmock
                                             GTest::gtest_main)
  if(NOT ARG_COMPUTING)
    target_compile_options(${name}Tests PRIVATE -O0)
  endif()
  set_target_properties(${name}Tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                ${PROJECT_BINARY_DIR}/test/bin)
  gtest_discover_tests(${name}Tests DISCOVERY_MODE PRE_TEST)
endfunction()
