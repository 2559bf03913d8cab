kg_library(Target SOURCES Exp2Policy.cpp KnownTargets.cpp MatrixAtom.cpp
                          Target.cpp
           LINKS KGLayout)
