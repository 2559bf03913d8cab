kg_library(Emulator
  SOURCES Addressing.cpp Architecture.cpp Barrier.cpp Control.cpp CrossLane.cpp
          DataFormat.cpp Emulator.cpp GlobalAccess.cpp Lds.cpp
          LdsInstructions.cpp Matrix.cpp Memory.cpp Program.cpp ScalarAlu.cpp
          Scoreboard.cpp Statement.cpp TensorTransfer.cpp Transpose.cpp
          VectorAlu.cpp
          VectorDecoder.cpp VectorFloat.cpp VectorInteger.cpp VectorTable.cpp
          Workgroup.cpp
  LINKS KGCodeObject KGSupport Threads::Threads)
# Results must not depend on whether the host can fuse a multiply and an add.
target_compile_options(KGEmulator PRIVATE -ffp-contract=off -fno-math-errno)
