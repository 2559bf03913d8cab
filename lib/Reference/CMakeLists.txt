kg_library(Reference
  SOURCES
    Compare.cpp
    PlainKernels.cpp
    Routing.cpp
    TestData.cpp
    Trials.cpp
    Verify.cpp
  LINKS KGModel KGRuntime)
