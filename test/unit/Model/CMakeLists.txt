kg_test(Model SOURCES ConfigTest.cpp ProblemTest.cpp LINKS KGModel KGTestHelpers)
