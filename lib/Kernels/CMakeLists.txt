kg_mlir_library(Kernels
  SOURCES Activation.cpp Expand.cpp Gemm.cpp MoeAlign.cpp MoeCombine.cpp
          MoeStages.cpp Product.cpp ProductSchedules.cpp Schedule.cpp
  LINKS KGBuilder)
