add_executable(kernel-gen
  Align.cpp
  Attention.cpp
  Build.cpp
  Compile.cpp
  Devices.cpp
  Emulate.cpp
  Gemm.cpp
  Inspect.cpp
  Main.cpp
  Moe.cpp
  Options.cpp
  Run.cpp
  Softmax.cpp
  Verify.cpp
  VerifyReport.cpp
)
target_link_libraries(kernel-gen PRIVATE
  CLI11::CLI11
  KGCodeObject
  KGDriver
  KGEmulator
  KGModel
  KGReference
  KGRuntime
  nlohmann_json::nlohmann_json
)
set_source_files_properties(Main.cpp PROPERTIES
  COMPILE_DEFINITIONS KERNELGEN_VERSION="${PROJECT_VERSION}")

# CLI11 is slow to parse, and slower to optimise for no gain.
target_precompile_headers(kernel-gen PRIVATE <CLI/CLI.hpp>)
target_compile_options(kernel-gen PRIVATE -O0
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
