kg_library(Reference
  SOURCES
    AttentionTrial.cpp
    Compare.cpp
    GemmTrial.cpp
    MoeTrial.cpp
    PlainKernels.cpp
    PlainMoe.cpp
    PlainRoute.cpp
    Quantise.cpp
    RouteTrial.cpp
    Routing.cpp
    SoftmaxTrial.cpp
    TestData.cpp
    TrialCall.cpp
    Trials.cpp
    Verify.cpp
  LINKS KGModel KGRuntime)
