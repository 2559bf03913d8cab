kg_library(Model
  SOURCES AttentionConfig.cpp ConfigFile.cpp MoeConfig.cpp Problem.cpp
  LINKS KGSupport)
