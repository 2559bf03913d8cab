kg_library(Reference
  SOURCES
    AttentionTrial.cpp
    Compare.cpp
    PlainKernels.cpp
    Routing.cpp
    SoftmaxTrial.cpp
    TestData.cpp
    TrialCall.cpp
    Trials.cpp
    Verify.cpp
  LINKS KGModel KGRuntime)
