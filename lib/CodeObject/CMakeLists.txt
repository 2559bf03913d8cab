kg_library(CodeObject
  SOURCES CodeObject.cpp Disassembler.cpp HazardChecker.cpp Hazards.cpp
          HotLoop.cpp IssueHazards.cpp Lines.cpp Metadata.cpp MissingWaits.cpp
          Occupancy.cpp OperandHazards.cpp Operands.cpp Processors.cpp
          Summary.cpp WaitStateHazards.cpp
  LINKS KGSupport)
# Private, so that LLVM's headers stay out of reach of this library's users.
target_link_libraries(KGCodeObject PRIVATE KGUsesLLVM)
