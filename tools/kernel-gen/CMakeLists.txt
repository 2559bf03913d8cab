add_executable(kernel-gen
  Bench.cpp
  Counts.cpp
  Devices.cpp
  Main.cpp
  Measuring.cpp
  Operations.cpp
  Options.cpp
  Overwrite.cpp
  Profile.cpp
  Run.cpp
  Tune.cpp
  Verify.cpp
  VerifyReport.cpp
)
target_link_libraries(kernel-gen PRIVATE
  CLI11::CLI11
  KGMeasure
  KGModel
  KGRuntime
  KGTuning
  nlohmann_json::nlohmann_json
)
if(KERNELGEN_BUILD_COMPILER)
  target_sources(kernel-gen PRIVATE
    Build.cpp
    Compile.cpp
    Doctor.cpp
    Emulate.cpp
    InFlight.cpp
    Inspect.cpp
    Model.cpp
    ModelFolder.cpp
    OperationCommands.cpp
    Targets.cpp
    TuneSearch.cpp
    TunedBuild.cpp
  )
  target_link_libraries(kernel-gen PRIVATE KGCodeObject KGDoctor KGDriver
                                           KGEmulator)
  set_property(SOURCE Devices.cpp Main.cpp Measuring.cpp Tune.cpp APPEND PROPERTY
    COMPILE_DEFINITIONS KERNELGEN_HAS_COMPILER)
endif()
set_property(SOURCE Main.cpp APPEND PROPERTY
  COMPILE_DEFINITIONS KERNELGEN_VERSION="${PROJECT_VERSION}")

# CLI11 is slow to parse, and slower to optimise for no gain.
target_precompile_headers(kernel-gen PRIVATE <CLI/CLI.hpp>)
target_compile_options(kernel-gen PRIVATE -O0
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
