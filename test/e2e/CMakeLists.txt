kg_test(EndToEnd
  SOURCES
    AttentionTest.cpp
    BadInputTest.cpp
    BankConflictTest.cpp
    Harness.cpp
    KnownFaultsTest.cpp
    Redundancy.cpp
    SweepTest.cpp
    SynchronisationTest.cpp
  LINKS KGEmulator KGReference KGTestHelpers)
add_dependencies(EndToEndTests kernel-gen)
set_source_files_properties(Harness.cpp PROPERTIES
  COMPILE_DEFINITIONS KERNELGEN_PROGRAM="$<TARGET_FILE:kernel-gen>")
