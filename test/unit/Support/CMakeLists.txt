kg_test(Support
  SOURCES ExprTest.cpp FileTest.cpp FloatsTest.cpp TextTest.cpp
  LINKS KGTestHelpers)
