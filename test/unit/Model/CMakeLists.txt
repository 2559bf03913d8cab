kg_test(Model
  SOURCES
    AttentionConfigTest.cpp
    ConfigTest.cpp
    ProblemTest.cpp
    QuantizationConfigTest.cpp
  LINKS KGModel KGTestHelpers)

add_executable(read-config ReadConfig.cpp)
target_link_libraries(read-config PRIVATE KGModel)
set_target_properties(read-config PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)
