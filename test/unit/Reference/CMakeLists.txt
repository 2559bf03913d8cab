kg_test(Reference
  SOURCES
    CompareTest.cpp
    PlainKernelsTest.cpp
    VerifyAttentionTest.cpp
    VerifyFormatsTest.cpp
    VerifyTest.cpp
  LINKS KGOperations KGTestHelpers)
