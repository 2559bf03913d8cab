kg_library(Layout SOURCES Layout.cpp Swizzle.cpp LINKS KGSupport)
