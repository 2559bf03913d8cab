kg_test(Reference
  SOURCES
    CompareTest.cpp
    PlainKernelsTest.cpp
    VerifyAttentionTest.cpp
    VerifyTest.cpp
  LINKS KGReference KGTestHelpers)
