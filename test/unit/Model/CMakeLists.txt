kg_test(Model
  SOURCES AttentionConfigTest.cpp ConfigTest.cpp ProblemTest.cpp
  LINKS KGModel KGTestHelpers)
