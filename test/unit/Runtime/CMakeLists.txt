kg_test(Runtime
  SOURCES
    BoundCallTest.cpp
    BundleTest.cpp
    DispatchTest.cpp
    ManifestTest.cpp
    PartnersTest.cpp
    RocmTest.cpp
    SampleManifest.cpp
    StridesTest.cpp
    TensorFileTest.cpp
  LINKS KGTestHelpers)

# It replaces operator new, so it is a program of its own.
kg_test(Allocation
  SOURCES AllocationTest.cpp SampleManifest.cpp
  LINKS KGTestHelpers)

# It replaces functions of the C library.
kg_test(Interruption
  SOURCES InterruptionTest.cpp SampleManifest.cpp
  LINKS KGTestHelpers ${CMAKE_DL_LIBS})
