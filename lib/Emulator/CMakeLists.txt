kg_library(Emulator
  SOURCES Addressing.cpp Architecture.cpp Banks.cpp Barrier.cpp Coherence.cpp
          Control.cpp Conversions.cpp CrossLane.cpp DataFormat.cpp Emulator.cpp
          GlobalAccess.cpp GlobalStores.cpp Grid.cpp History.cpp LaneMemory.cpp
          Lds.cpp LdsInstructions.cpp Matrix.cpp MatrixProduct.cpp Memory.cpp
          Program.cpp Replay.cpp ScalarAlu.cpp Scoreboard.cpp SmallFloat.cpp
          Statement.cpp TensorAccess.cpp TensorTransfer.cpp Transpose.cpp
          Turns.cpp VectorAlu.cpp VectorDecoder.cpp VectorDot.cpp
          VectorFloat.cpp VectorInteger.cpp VectorTable.cpp Visibility.cpp
          Workgroup.cpp
          Timing/Costs.cpp Timing/Simd.cpp Timing/Timing.cpp
  LINKS KGCodeObject KGRuntime KGSupport Threads::Threads)
# Results must not depend on whether the host can fuse a multiply and an add.
target_compile_options(KGEmulator PRIVATE -ffp-contract=off -fno-math-errno)
