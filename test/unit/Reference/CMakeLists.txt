kg_test(Reference
  SOURCES CompareTest.cpp PlainKernelsTest.cpp VerifyTest.cpp
  LINKS KGReference KGTestHelpers)
