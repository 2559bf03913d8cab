kg_library(Target SOURCES KnownTargets.cpp MatrixAtom.cpp Target.cpp
           LINKS KGLayout)
