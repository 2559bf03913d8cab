kg_library(CodeObject
  SOURCES CodeObject.cpp Disassembler.cpp Hazards.cpp HotLoop.cpp
          Metadata.cpp Occupancy.cpp Processors.cpp Summary.cpp
  LINKS KGSupport)
# Private, so that LLVM's headers stay out of reach of this library's users.
target_link_libraries(KGCodeObject PRIVATE KGUsesLLVM)
