kg_mlir_library(Builder SOURCES KernelBuilder.cpp Memory.cpp Val.cpp
                LINKS KGDialect)
