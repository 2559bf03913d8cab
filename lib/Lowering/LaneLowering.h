//===- LaneLowering.h - Translating a kernel for one lane -------*- C++ -*-===//
//
// The new function is built beside the kernel, which stays whole until the end.
// So each op is lowered with its operands' layouts and history still at hand,
// and a tile can stand for any list of registers without casts in between.
// This class lowers what all GPUs do alike; a subclass adds one vendor's
// instructions.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_LOWERING_LANELOWERING_H
#define KERNELGEN_LIB_LOWERING_LANELOWERING_H

#include "Registers.h"

#include "kernelgen/Builder/Val.h"
#include "kernelgen/Dialect/Facts.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace kernelgen {

struct Access;

inline constexpr unsigned globalAddressSpace = 1, sharedAddressSpace = 3;

class LaneLowering {
public:
  explicit LaneLowering(kg::KernelOp kernel);
  virtual ~LaneLowering() = default;

  /// Replaces the kernel by a function.
  mlir::LogicalResult run();

protected:
  using Values = llvm::SmallVector<mlir::Value>;

  // What a vendor provides.

  /// Marks the function as a kernel, and emits what must come first in it.
  virtual void startKernel(mlir::LLVM::LLVMFuncOp function) = 0;
  virtual void endBlock(mlir::Block &block) {}
  /// Declares the kernel's shared memory.
  virtual mlir::LLVM::GlobalOp declareShared(int64_t bytes) = 0;
  virtual Val threadId() = 0;
  /// A 32-bit value that all lanes share, in a scalar register.
  virtual Val uniform(Val value) = 0;
  /// The 32-bit value of the lane whose number differs in that bit.
  virtual mlir::Value fromOtherLane(mlir::Value value, unsigned bit) = 0;
  /// Reduces each i32 over the wave, if one instruction does that.
  virtual bool reduceOverLanes(kg::Combiner combiner, Values &values) {
    return false;
  }
  /// Whether the condition holds in any lane of the wave.
  virtual mlir::Value inAnyLane(mlir::Value condition) = 0;
  virtual void barrier() = 0;
  /// The same, where no product reads what was stored before it.
  virtual void barrierOfLanes() { barrier(); }
  virtual void publish(bool isGlobal);
  /// LLVM's name for the scope of all of a launch's workgroups.
  virtual llvm::StringRef deviceScope() const = 0;
  /// Whether one thread can release and acquire global memory for all that it
  /// meets at barriers. Its `addToCounter` must then acquire.
  virtual bool barrierOrdersGlobalMemory() const { return false; }
  virtual Val addToCounter(mlir::Value address, Val amount);
  /// Waits for the workgroup, and tells whether any thread's condition holds.
  virtual mlir::Value vote(kg::AnyOp op, Val condition);
  virtual mlir::Value exp2(mlir::Value value, bool isFast) = 0;
  /// Adds four bytes' worth, in global or shared memory.
  virtual void addAtomically(mlir::Value address, mlir::Value addend) = 0;
  /// The byte offset of a shared tile, in the form that keeps accesses short.
  virtual Val anchorShared(Val offset) { return offset; }
  /// The same number, such that nothing is shared with its earlier uses.
  virtual Val anew(Val number) { return number; }
  /// Makes a load or store of global memory, if there is a cheaper way than
  /// pointers and branches.
  virtual bool accessThroughBuffer(Access &access) { return false; }
  /// Gets the inputs and the thread's number anew, from where LLVM cannot see,
  /// so that nothing that it derived from them stays in a register.
  virtual void forgetInputs() {}
  /// May make inputs of the numbers that must outlast the loops in `op`, and
  /// tells whether it does.
  virtual bool parkNumbersBefore(mlir::Operation *op) { return false; }
  /// The target's transposing read of shared memory.
  virtual mlir::Value readTransposed(mlir::Value address, mlir::Type vector) {
    llvm_unreachable("the target's table has no transposing read");
  }
  /// Whether the kernel starts while its inputs are still being written.
  virtual bool overlapsEarlierKernel() const { return false; }
  /// Makes a nontemporal access in a way of the target's own, if there is one.
  /// It stores `data`, or if that is null loads it.
  virtual bool accessOnce(mlir::Value address, mlir::Type vector,
                          mlir::Value &data) {
    return false;
  }
  /// Makes a store in a way of the target's own, if there is one.
  virtual bool storeOwnWay(kg::StoreOp op) { return false; }
  /// A cheaper form of an arithmetic op on those operands, or null.
  virtual mlir::Value shortcut(mlir::Operation *op,
                               mlir::ValueRange operands) = 0;
  /// Neighbouring numbers that share a scale.
  struct Codes {
    Coding coding;
    /// They start at its lowest bit, and the rest is zero.
    Val word;
    unsigned count = 0;
    /// Null if they have none. Otherwise, of which tile it is a register.
    mlir::Value scale;
    Layout scaleLayout;
    /// Whether each number times its scale fits a bf16.
    bool isExact = false;
    /// Of I4: the zero point in both halves of a word, or null for 8.
    mlir::Value zeros;
    /// Of a dealt word: the pairs before these, which have another scale.
    unsigned firstPair = 0;
  };
  /// The scaled numbers, in vectors of that element type.
  virtual Values unpack(const Codes &codes, mlir::Type element);
  /// Does to a tile's numbers whatever `unpack` has left undone.
  virtual void finishUnpacking(kg::UnpackOp op, Registers &numbers) {}
  /// Those two bytes of a word, at the top of its two halves.
  virtual Val spreadBytes(Val word, unsigned pair);
  /// The numbers without their scale, in pairs of f16.
  virtual Values toHalves(const Codes &codes);
  /// Lowers an op that has no common form. Fails if it is unknown.
  virtual mlir::LogicalResult lowerOwn(mlir::Operation *op) = 0;

  // What it can use.

  Val wrap(mlir::Value value) { return {builder, value}; }
  Val i32(int64_t value) {
    return wrap(Val(value).as(builder, builder.getI32Type()));
  }
  Val waveOfThread();
  /// A number of the old kernel.
  Val number(mlir::Value old);
  /// Gives the first inputs new values.
  void bindInputs(mlir::ValueRange values);
  const Registers &registersOf(mlir::Value tile) { return tiles.at(tile); }
  /// The first element of a view.
  mlir::Value baseOf(kg::ViewOp view);
  /// How many elements further a row starts.
  Val startOf(kg::ViewOp view, Val row);
  /// The number of the page that holds a row.
  Val pageOf(kg::ViewOp view, Val row);
  mlir::Value offsetBy(mlir::Value pointer, Val bytes);
  /// The address of a byte of a shared tile.
  mlir::Value addressIn(mlir::Value shared, Val offset);
  /// This thread's part of a position, along one axis.
  Val threadPart(const Layout &layout, Axis axis);

  mlir::LogicalResult lowerBlock(mlir::Block &block);
  /// The access starts `down` rows below the place.
  Access planAccess(const kg::Place &place, mlir::Type data,
                    int64_t maxWidth = INT_MAX, Val down = 0);
  Values globalAddresses(const Access &access);
  Values sharedAddresses(const Access &access);
  /// Whether this thread is the first of those that hold copies.
  Val ownsElements(const Layout &layout);
  Values guarded(mlir::Value condition, llvm::function_ref<Values()> body);
  /// The nibbles of one pair, at the bottom of a word's two halves.
  static Val splitNibbles(const Codes &codes, unsigned pair);
  mlir::Value bitcast(mlir::Value value, mlir::Type type);

  kg::KernelOp kernel;
  Target target;
  mlir::ImplicitLocOpBuilder builder;
  Val thread, wave;
  /// The old kernel's arguments, and then any numbers that are parked.
  Values inputs;
  mlir::Value sharedBase;
  /// What each old value became: registers for a tile, and for the rest the
  /// values that stand for it. For a shared tile those are the byte offsets of
  /// its allocation and of its slot.
  llvm::DenseMap<mlir::Value, Registers> tiles;
  llvm::DenseMap<mlir::Value, Values> parts;

private:
  // LaneLowering.cpp
  mlir::LLVM::LLVMFuncOp createFunction();
  mlir::LogicalResult lowerOp(mlir::Operation *op);
  Values flatten(mlir::ValueRange olds);
  void unflatten(mlir::ValueRange olds, mlir::ValueRange models,
                 mlir::ValueRange values);
  size_t pieceWidth(mlir::Type tile);
  mlir::Value carrierOf(mlir::Value piece);
  mlir::LogicalResult lower(mlir::scf::ForOp old);
  mlir::LogicalResult lower(mlir::scf::IfOp old);
  mlir::LogicalResult lower(mlir::scf::WhileOp old);

  // Tiles.cpp
  void lowerElementwise(mlir::Operation *op);
  void lowerConstant(mlir::Operation *op, mlir::SplatElementsAttr splat);
  void lower(kg::IotaOp op);
  void lower(kg::Exp2Op op);
  void lower(kg::RescaleOp op);
  void rename(mlir::Value source, mlir::Value result, Point origin = {});

  // Unpacking.cpp
  void lower(kg::UnpackOp op);
  mlir::Value widenE4m3(mlir::Value byte, mlir::Type element);
  Val pairOf(mlir::Type element, double value);

  // Exchanges.cpp
  void lower(kg::ReduceOp op);
  void lower(kg::ScanOp op);
  mlir::LogicalResult lower(kg::AnyOp op);
  void poolLanes(kg::ConvertOp op, unsigned bit);
  llvm::SmallVector<Values> fromOtherWaves(mlir::Operation *op, Axis axis,
                                           llvm::ArrayRef<mlir::Value> values,
                                           int64_t scratch);
  Val waveRank(const Layout &layout, Axis axis);

  // Counters.cpp
  mlir::LogicalResult lower(kg::FetchAddOp op);
  mlir::LogicalResult lower(kg::ArriveOp op);
  Val ownsCounter(kg::ViewOp view, mlir::Value index);
  mlir::Value addressOfCounter(kg::ViewOp view, mlir::Value index);
  Val takeTurn(Val isOwner, int64_t scratch, llvm::function_ref<Val()> count);

  // Pages.cpp
  void cutIntoRuns(Access &access, kg::ViewOp view);

  // Accesses.cpp
  void lower(kg::LoadOp op);
  void lower(kg::ScrubOp op);
  void lowerTransposed(kg::LoadOp op, const kg::TransposedLoad &layouts);
  void lowerWrite(const kg::Place &place, mlir::Value tile, bool isAtomic);
  void perform(Access &access);
  mlir::Value accessAt(const Access &access, mlir::Value address,
                       mlir::Value data);

  /// The ops that write global memory, or branch to.
  llvm::DenseSet<mlir::Operation *> globalWrites;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_LANELOWERING_H
