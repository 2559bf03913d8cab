add_library(kernelgen_rt SHARED CAPI.cpp)
add_library(kernelgen::rt ALIAS kernelgen_rt)
target_link_libraries(kernelgen_rt PRIVATE KGRuntime)
target_include_directories(kernelgen_rt INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(kernelgen_rt PRIVATE LINKER:--no-undefined
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
set_target_properties(kernelgen_rt PROPERTIES
  EXPORT_NAME rt
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map
  SOVERSION 1)
