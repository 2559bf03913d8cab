kg_library(Model
  SOURCES
    AttentionConfig.cpp
    ConfigFile.cpp
    Format.cpp
    MoeConfig.cpp
    Problem.cpp
    ProblemJson.cpp
    QuantizationConfig.cpp
  LINKS KGSupport)
