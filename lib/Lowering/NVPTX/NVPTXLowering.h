//===- NVPTXLowering.h - NVIDIA's instructions ------------------*- C++ -*-===//
//
// Nearly all that Hopper adds is written as inline PTX, as the manual spells
// it: LLVM 22 has no intrinsic for wgmma, and it is ptxas that schedules.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_LOWERING_NVPTX_NVPTXLOWERING_H
#define KERNELGEN_LIB_LOWERING_NVPTX_NVPTXLOWERING_H

#include "../LaneLowering.h"

namespace kernelgen {

class NVPTXLowering final : public LaneLowering {
public:
  using LaneLowering::LaneLowering;

private:
  // NVPTXLowering.cpp
  void startKernel(mlir::LLVM::LLVMFuncOp function) override;
  mlir::LLVM::GlobalOp declareShared(int64_t bytes) override;
  Val threadId() override;
  Val uniform(Val value) override;
  mlir::Value fromOtherLane(mlir::Value value, unsigned bit) override;
  bool reduceOverLanes(kg::Combiner combiner, Values &values) override;
  mlir::Value inAnyLane(mlir::Value condition) override;
  void barrier() override;
  void barrierOfLanes() override;
  llvm::StringRef deviceScope() const override { return "device"; }
  Val addToCounter(mlir::Value address, Val amount) override;
  bool barrierOrdersGlobalMemory() const override { return true; }
  mlir::Value vote(kg::AnyOp op, Val condition) override;
  mlir::Value exp2(mlir::Value value, bool isFast) override;
  void addAtomically(mlir::Value address, mlir::Value addend) override;
  bool accessOnce(mlir::Value address, mlir::Type vector,
                  mlir::Value &data) override;
  bool overlapsEarlierKernel() const override { return true; }
  mlir::Value shortcut(mlir::Operation *op, mlir::ValueRange operands) override;
  mlir::LogicalResult lowerOwn(mlir::Operation *op) override;

  /// PTX with effects, and without. Operands are $0, $1, ..., after any result.
  void ptx(const llvm::Twine &text, mlir::ValueRange operands = {});
  mlir::Value ptx(mlir::Type result, const llvm::Twine &text,
                  mlir::ValueRange operands, bool hasEffects = false);
  /// PTX that changes the registers of `tied`, which are its first operands.
  /// Those of `inputs` follow. Without `reads`, their old values do not matter.
  Values ptxOn(mlir::ValueRange tied, bool reads, const llvm::Twine &text,
               mlir::ValueRange inputs);
  /// Has one lane run the instruction, and the others wait until it is there.
  void ptxInOneLane(const llvm::Twine &text, mlir::ValueRange operands);
  mlir::Value intrinsic(llvm::StringRef name, mlir::Type result,
                        mlir::ValueRange operands = {});
  Val fromLane(Val value, Val lane);
  Val sharedOffset(mlir::Value address);
  void awaitEarlierKernel();

  // Channels.cpp
  enum class Side { Full, Empty };
  enum class Cursor { Next, Oldest };
  mlir::LogicalResult lower(kg::ChannelOp op);
  mlir::LogicalResult lower(kg::RolesOp op);
  void initialiseBarriers();
  void publish(bool isGlobal) override;
  void lower(kg::ReserveOp op);
  void lower(kg::CommitOp op);
  void lower(kg::AcquireOp op);
  void lower(kg::ReleaseOp op);
  void lower(kg::TakeTurnOp op);
  void lower(kg::PassTurnOp op);
  Val barrierOf(mlir::Value channel, Side side, Val slot);
  Val slotAt(mlir::Value channel, Cursor cursor);
  void awaitSlot(mlir::Value channel, Side side);
  void advance(mlir::Value channel, Cursor cursor);
  /// Runs `body` in one of the producer's waves.
  void inFirstWave(llvm::function_ref<void()> body);

  // Copies.cpp
  void lower(kg::CopyOp op);
  /// Rows that the engine copies together: where they go, and the map's
  /// coordinates.
  struct Box {
    Val top, lacking, low, high;
  };
  llvm::SmallVector<Box> boxesOf(kg::CopyOp op);
  void lookUpPagesAfter(kg::ReserveOp reserve);
  void copyByEngine(kg::CopyOp op);
  void copyByLanes(kg::CopyOp op);
  void copyRowsByLanes(kg::CopyOp op, const Layout &layout, Val top);

  // Outbox.cpp
  bool storeOwnWay(kg::StoreOp op) override;

  // Matrix.cpp
  mlir::LogicalResult lower(kg::MmaOp op);
  void multiply(llvm::ArrayRef<kg::MmaOp> ops, int64_t wanted);
  void forWantedRows(llvm::ArrayRef<kg::MmaOp> run,
                     llvm::function_ref<void(int64_t)> start);
  void lower(kg::AwaitOp op);

  // Unpacking.cpp
  void finishUnpacking(kg::UnpackOp op, Registers &numbers) override;
  Values unpack(const Codes &codes, mlir::Type element) override;
  Values toHalves(const Codes &codes) override;

  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<Box>> foundBoxes;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_NVPTX_NVPTXLOWERING_H
