kg_library(Model
  SOURCES
    AttentionConfig.cpp
    AttentionSteps.cpp
    Checkpoint.cpp
    Config.cpp
    ConfigFile.cpp
    DecodeStep.cpp
    Families.cpp
    Keys.cpp
    MlpSteps.cpp
    ModulePatterns.cpp
    MoeConfig.cpp
    QuantizationConfig.cpp
    Quantizers.cpp
    RecurrentSteps.cpp
    StepBuilder.cpp
  LINKS KGOperations)
