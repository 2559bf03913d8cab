kg_test(EndToEnd
  SOURCES
    AttentionTest.cpp
    BadInputTest.cpp
    BankConflictTest.cpp
    FormatsTest.cpp
    Harness.cpp
    KnownFaultsTest.cpp
    Redundancy.cpp
    SynchronisationTest.cpp
  LINKS KGEmulator KGOperations KGTestHelpers)
add_dependencies(EndToEndTests kernel-gen)
set_source_files_properties(Harness.cpp PROPERTIES
  COMPILE_DEFINITIONS KERNELGEN_PROGRAM="$<TARGET_FILE:kernel-gen>")
