# kernel-gen with one operation, the tutorial's. The two files that read the list
# of operations are compiled again, and stand in for those of the libraries.
file(CONFIGURE OUTPUT Operations/Operations.def
     CONTENT "OPERATION(L2Norm)\n#undef OPERATION\n")
set(operations ${PROJECT_SOURCE_DIR}/lib/Operations)
file(GLOB sources ${PROJECT_SOURCE_DIR}/examples/operation/L2Norm/*.cpp)
add_executable(kernel-gen-tutorial ${sources} ${operations}/Expand.cpp
               ${operations}/Registry.cpp $<TARGET_OBJECTS:kernel-gen>)
target_include_directories(kernel-gen-tutorial BEFORE PRIVATE
                           ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(kernel-gen-tutorial PRIVATE
                      $<TARGET_PROPERTY:kernel-gen,LINK_LIBRARIES>)
set_target_properties(kernel-gen-tutorial PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
