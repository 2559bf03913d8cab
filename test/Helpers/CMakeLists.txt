add_library(KGTestHelpers STATIC FakeDevice.cpp Helpers.cpp)
target_include_directories(KGTestHelpers PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(KGTestHelpers PUBLIC KGRuntime GTest::gmock)
target_compile_definitions(KGTestHelpers PRIVATE
  KERNELGEN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
