kg_library(Operation
  SOURCES Format.cpp Parameter.cpp Problem.cpp Recording.cpp Signature.cpp
          Stored.cpp
  LINKS KGRuntime)
