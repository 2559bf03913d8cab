kg_test(Emulator
  SOURCES CompiledCodeTest.cpp CountsTest.cpp DeviceTest.cpp FaultTest.cpp
          Harness.cpp InstructionTest.cpp MatrixTest.cpp RaceTest.cpp
          TensorTransferTest.cpp TimingTest.cpp
  LINKS KGEmulator KGTestToolchain)
target_compile_definitions(EmulatorTests PRIVATE
  KERNELGEN_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(EmulatorTests PRIVATE -ffp-contract=off)
