# Also used by bench/Deletions.cpp.
add_library(KGSabotage STATIC Sabotage.cpp)
target_include_directories(KGSabotage PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(KGSabotage PUBLIC KGEmulator)

kg_test(EndToEnd COMPUTING
  SOURCES
    AttentionTest.cpp
    BadInputTest.cpp
    BankConflictTest.cpp
    FormatsTest.cpp
    Harness.cpp
    KnownFaultsTest.cpp
    Redundancy.cpp
    SynchronisationTest.cpp
  LINKS KGEmulator KGOperations KGSabotage KGTestHelpers)
add_dependencies(EndToEndTests kernel-gen)
set_source_files_properties(Harness.cpp PROPERTIES
  COMPILE_DEFINITIONS KERNELGEN_PROGRAM="$<TARGET_FILE:kernel-gen>")
