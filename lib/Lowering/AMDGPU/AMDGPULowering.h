//===- AMDGPULowering.h - AMD's instructions --------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_AMDGPU_AMDGPULOWERING_H
#define KERNELGEN_LIB_LOWERING_AMDGPU_AMDGPULOWERING_H

#include "../LaneLowering.h"

namespace kernelgen {

class AMDGPULowering final : public LaneLowering {
public:
  using LaneLowering::LaneLowering;

private:
  // AMDGPULowering.cpp
  void startKernel(mlir::LLVM::LLVMFuncOp function) override;
  mlir::LLVM::GlobalOp declareShared(int64_t bytes) override;
  Val threadId() override;
  Val uniform(Val value) override;
  mlir::Value fromOtherLane(mlir::Value value, unsigned bit) override;
  mlir::Value inAnyLane(mlir::Value condition) override;
  void barrier() override;
  llvm::StringRef deviceScope() const override { return "agent"; }
  mlir::Value exp2(mlir::Value value, bool isFast) override;
  mlir::Value readTransposed(mlir::Value address, mlir::Type vector) override;
  mlir::Value shortcut(mlir::Operation *op, mlir::ValueRange operands) override;
  void addAtomically(mlir::Value address, mlir::Value addend) override;
  Val anchorShared(Val offset) override;
  mlir::LogicalResult lowerOwn(mlir::Operation *op) override;
  void lower(kg::BlockIdOp op);
  mlir::Value intrinsic(const llvm::Twine &name, mlir::Type result,
                        mlir::ValueRange operands);

  // Inputs.cpp
  Val anew(Val number) override;
  void forgetInputs() override;
  bool parkNumbersBefore(mlir::Operation *op) override;
  mlir::Value parkingFor(unsigned word);
  llvm::SmallVector<int64_t> argumentOffsets();
  /// The same value in scalar registers, with its origin hidden from LLVM.
  mlir::Value opaqueScalar(mlir::Value value);
  Val opaqueVector(Val number);

  // Buffers.cpp
  struct Buffer {
    /// One for each piece.
    Values resources;
    mlir::Value scalarOffset, policy;
    Val rowBytes;
    /// An offset that is out of range.
    int32_t beyond;
  };
  /// The buffer starts `margin` bytes early, which offsets must make up for.
  std::optional<Buffer> bufferFor(const Access &access, int64_t margin);
  /// Leaves out the constant part of the column.
  Val offsetIn(const Buffer &buffer, const Access &access, size_t piece);
  bool accessThroughBuffer(Access &access) override;

  // DirectLoads.cpp
  void lower(kg::LoadToSharedOp op);
  void awaitDirectLoads(unsigned pending);
  void endBlock(mlir::Block &block) override;

  // Matrix.cpp
  /// What one instruction takes of an operand.
  struct Fragment {
    Coding coding;
    mlir::Value data, scales;
    int64_t scaleByte = 0;
  };
  mlir::LogicalResult lower(kg::MmaOp op);
  Fragment fragmentOf(kg::MmaOp op, MmaSide side, int64_t row, int64_t step);
  mlir::Value multiply(const MatrixAtom &atom, const Fragment &first,
                       const Fragment &second, mlir::Value sum);

  // Unpacking.cpp
  Values unpack(const Codes &codes, mlir::Type element) override;
  Val permute(Val high, Val low, Val selectors);
  Val spreadBytes(Val word, unsigned pair) override;
  Values widenFp8(const Codes &codes, mlir::Type element);
  std::pair<Values, double> widenNibbles(Val word);
  Values scaleInt4(const Codes &codes);
  Values toHalves(const Codes &codes) override;

  // Phases.cpp
  void lower(kg::PhaseOp op);

  // TensorMover.cpp
  struct Descriptor;
  void lower(kg::DescriptorOp op);
  void lower(kg::AdvanceOp op);
  void lower(kg::IssueOp op);
  void lower(kg::WaitOp op);
  void lower(kg::UniformOp op);
  void movePages(kg::LoadToSharedOp op);
  Descriptor describe(kg::DescriptorType type, mlir::Value start, Val stride,
                      std::array<Val, 2> left);
  /// With a twin, the upper half of the waves copy it.
  Val copiesTwin();
  void describeGathers(kg::DescriptorOp op, Descriptor &descriptor);
  void setBounds(Descriptor &descriptor, kg::DescriptorType type);
  mlir::Value withElement(mlir::Value vector, unsigned index, Val element);

  bool nansAreShort = false;
  mlir::Block *entry = nullptr;
  Values parking;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_AMDGPU_AMDGPULOWERING_H
