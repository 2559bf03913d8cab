kg_test(EndToEnd
  SOURCES
    AttentionTest.cpp
    BadInputTest.cpp
    Harness.cpp
    KnownFaultsTest.cpp
    SweepTest.cpp
  LINKS KGEmulator KGReference KGTestHelpers)
add_dependencies(EndToEndTests kernel-gen)
set_source_files_properties(Harness.cpp PROPERTIES
  COMPILE_DEFINITIONS KERNELGEN_PROGRAM="$<TARGET_FILE:kernel-gen>")
