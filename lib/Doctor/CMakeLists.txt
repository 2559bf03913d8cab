kg_library(Doctor
  SOURCES Cases.cpp Checks.cpp Doctor.cpp Machine.cpp Probes.cpp
  LINKS KGDriver KGEmulator KGMeasure KGModel)
# It only waits for the compiler, the reference and the GPU.
target_compile_options(KGDoctor PRIVATE -O0)

set(config ${PROJECT_SOURCE_DIR}/examples/qwen3-30b-a3b.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${config})
file(READ ${config} text)
string(REGEX REPLACE "[ \n]" "" text ${text})
set_source_files_properties(Cases.cpp PROPERTIES
  COMPILE_DEFINITIONS "KERNELGEN_TIMED_MODEL=R\"(${text})\"")
