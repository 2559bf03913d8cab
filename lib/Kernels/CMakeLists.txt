kg_mlir_library(Kernels
  SOURCES Activation.cpp Attention.cpp AttentionPlans.cpp AttentionSchedules.cpp
          Expand.cpp Gemm.cpp MoeAlign.cpp MoeCombine.cpp MoeSlots.cpp MoeStages.cpp
          Product.cpp ProductPlans.cpp ProductSchedules.cpp Schedule.cpp
          LinearInput.cpp MoeRoute.cpp Selector.cpp TopK.cpp
          OnlineSoftmax.cpp Softmax.cpp WorkItems.cpp
          Activations.cpp Arithmetic.cpp ExpertWeights.cpp FormatSchedules.cpp
          MoeQuantise.cpp Quantise.cpp
  LINKS KGBuilder)
