find_library(CSV_LIBRARY csv REQUIRED)

kg_library(Measure
  SOURCES
    Bench.cpp
    BenchReport.cpp
    CsvFile.cpp
    Estimate.cpp
    Peaks.cpp
    Profile.cpp
    ProfileFile.cpp
    ProfileRun.cpp
    Record.cpp
    Recorder.cpp
    Rocprof.cpp
    Timer.cpp
    Work.cpp
    WorkloadFile.cpp
  LINKS KGOperations ${CSV_LIBRARY})
# The JSON library is slow to optimise, and a report is short.
set_source_files_properties(Record.cpp PROPERTIES COMPILE_OPTIONS -O0)
