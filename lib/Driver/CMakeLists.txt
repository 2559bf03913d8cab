kg_mlir_library(Driver
  SOURCES CodeGenerator.cpp Compile.cpp Describe.cpp Pipeline.cpp
          Ptxas.cpp Session.cpp
  LINKS KGCodeObject KGLowering KGRuntime KGTransforms lldELF MLIRArithToLLVM
        MLIRControlFlowToLLVM MLIRLLVMIRTransforms MLIRMathToLLVM MLIRParser
        MLIRSCFToControlFlow MLIRTransforms)
set_source_files_properties(Compile.cpp PROPERTIES
  COMPILE_DEFINITIONS KERNELGEN_VERSION="${PROJECT_VERSION}")
