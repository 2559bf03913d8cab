kg_test(Layout SOURCES LayoutTest.cpp LINKS KGLayout)
