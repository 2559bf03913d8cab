kg_library(Model
  SOURCES
    AttentionConfig.cpp
    ConfigFile.cpp
    Families.cpp
    Format.cpp
    Keys.cpp
    ModulePatterns.cpp
    MoeConfig.cpp
    Problem.cpp
    ProblemJson.cpp
    QuantizationConfig.cpp
    Quantizers.cpp
  LINKS KGSupport)
