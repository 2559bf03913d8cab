set(passes ${PROJECT_BINARY_DIR}/include/kernelgen/Lowering/Passes.h.inc)
kg_run_tablegen(${PROJECT_SOURCE_DIR}/include/kernelgen/Lowering/Passes.td
                ${passes} -gen-pass-decls -name Lowering)

kg_mlir_library(Lowering
  SOURCES Accesses.cpp Counters.cpp Exchanges.cpp LaneLowering.cpp Pages.cpp
          Passes.cpp Registers.cpp StoreOrder.cpp Tiles.cpp Unpacking.cpp
          ${passes}
          AMDGPU/AMDGPULowering.cpp AMDGPU/Allocation.cpp AMDGPU/Buffers.cpp
          AMDGPU/DirectLoads.cpp AMDGPU/Errata.cpp AMDGPU/Hazards.cpp
          AMDGPU/Inputs.cpp AMDGPU/MachinePasses.cpp AMDGPU/Matrix.cpp
          AMDGPU/Phases.cpp AMDGPU/Shadows.cpp AMDGPU/TensorMover.cpp AMDGPU/Unpacking.cpp
          AMDGPU/WaitStates.cpp
          NVPTX/Channels.cpp NVPTX/Copies.cpp NVPTX/Matrix.cpp
          NVPTX/NVPTXLowering.cpp NVPTX/Outbox.cpp NVPTX/Unpacking.cpp
  LINKS KGBuilder MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation
        MLIRPass MLIRROCDLToLLVMIRTranslation)
