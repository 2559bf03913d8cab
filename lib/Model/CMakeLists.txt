kg_library(Model
  SOURCES
    AttentionConfig.cpp
    Config.cpp
    ConfigFile.cpp
    Families.cpp
    Keys.cpp
    ModulePatterns.cpp
    MoeConfig.cpp
    QuantizationConfig.cpp
    Quantizers.cpp
  LINKS KGOperations)
