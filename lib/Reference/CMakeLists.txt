kg_library(Reference
  SOURCES Compare.cpp ExpectedTrial.cpp Plain.cpp Quantise.cpp Reference.cpp
          RowReference.cpp TestData.cpp Trial.cpp Verify.cpp
  LINKS KGOperation)
