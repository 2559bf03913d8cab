//===- RolledLoop.h - A loop that LLVM must not unroll ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_ROLLEDLOOP_H
#define KERNELGEN_LIB_LOWERING_ROLLEDLOOP_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace kernelgen {

/// For work whose trips, side by side, would not fit the registers.
inline void buildRolledLoop(mlir::ImplicitLocOpBuilder &builder,
                            mlir::Value first, mlir::Value end,
                            mlir::Value step,
                            llvm::function_ref<void(mlir::Value)> body) {
  using namespace mlir;
  auto loop =
      scf::ForOp::create(builder, first, end, step, {},
                         [&](OpBuilder &, Location, Value index, ValueRange) {
                           body(index);
                           scf::YieldOp::create(builder);
                         });
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(
                    builder.getContext(), {}, {}, {},
                    builder.getAttr<LLVM::LoopUnrollAttr>(
                        builder.getBoolAttr(true), IntegerAttr(), BoolAttr(),
                        BoolAttr(), LLVM::LoopAnnotationAttr(),
                        LLVM::LoopAnnotationAttr(), LLVM::LoopAnnotationAttr()),
                    {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}));
}

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_ROLLEDLOOP_H
