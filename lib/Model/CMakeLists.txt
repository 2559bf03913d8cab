kg_library(Model SOURCES Config.cpp Problem.cpp LINKS KGSupport)
