kg_library(Support SOURCES DataType.cpp)
