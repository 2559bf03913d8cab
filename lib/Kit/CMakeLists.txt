kg_mlir_library(Kit
  SOURCES Activation.cpp Arithmetic.cpp Epilogue.cpp FormatSchedules.cpp
          Formula.cpp KeySource.cpp OnlineSoftmax.cpp Planner.cpp Product.cpp
          ProductPlans.cpp ProductSchedules.cpp Quantise.cpp QuantisedMatrix.cpp
          QuantisedRows.cpp Rows.cpp Schedule.cpp Selector.cpp TopK.cpp
          WorkItems.cpp
  LINKS KGBuilder KGOperation)
