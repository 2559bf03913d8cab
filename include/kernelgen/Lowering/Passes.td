//===- Passes.td - Passes out of the kg dialect ------------*- tablegen -*-===//

#ifndef KERNELGEN_LOWERING_PASSES_TD
#define KERNELGEN_LOWERING_PASSES_TD

include "mlir/Pass/PassBase.td"

def LowerToLanes : Pass<"kg-lower-to-lanes", "::mlir::ModuleOp"> {
  let summary = "Rewrite kernels as what one lane does";
  let description = [{
    Each scheduled kernel becomes an `llvm.func`, in which a tile is the
    registers of one thread. Arithmetic and loops stay in `arith`, `math` and
    `scf`, for upstream's conversions.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::LLVM::LLVMDialect",
                           "::mlir::ROCDL::ROCDLDialect",
                           "::mlir::scf::SCFDialect"];
}

#endif // KERNELGEN_LOWERING_PASSES_TD
