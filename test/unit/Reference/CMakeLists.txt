kg_test(Reference COMPUTING
  SOURCES
    CompareTest.cpp
    PlainKernelsTest.cpp
    VerifyAttentionTest.cpp
    VerifyFormatsTest.cpp
    VerifyTest.cpp
  LINKS KGOperations KGTestHelpers)
