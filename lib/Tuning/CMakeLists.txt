find_package(SQLite3 3.35 REQUIRED)

kg_library(Tuning
  SOURCES Choices.cpp Database.cpp GpuSearch.cpp Search.cpp Sqlite.cpp
  LINKS KGMeasure SQLite::SQLite3)
