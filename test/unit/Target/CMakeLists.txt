kg_test(Target SOURCES TargetTest.cpp LINKS KGTarget KGTestHelpers)
