//===- LaneLowering.cpp - Functions, control flow and dispatch ------------===//

#include "LaneLowering.h"

#include "StoreOrder.h"

#include "kernelgen/Dialect/Holds.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// A loop over a workgroup's tiles runs so seldom that whatever it keeps from
/// one trip to the next only takes registers from the loops inside it. So
/// nothing is hoisted from it, and it reads the kernel's arguments where it
/// needs them.
bool isOuterLoop(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  return loop && llvm::any_of(*loop.getBody(), [](Operation &op) {
           return kg::holds<scf::ForOp>(&op);
         });
}

/// So many descriptors leave no scalar registers for what is needed later.
bool fillsScalarRegisters(Operation *loop) {
  return llvm::count_if(loop->getResultTypes(),
                        llvm::IsaPred<kg::DescriptorType>) > 2;
}

} // namespace

LaneLowering::LaneLowering(kg::KernelOp kernel)
    : kernel(kernel), target(kg::targetOf(kernel)),
      builder(kernel.getLoc(), kernel) {}

LogicalResult LaneLowering::run() {
  LLVM::GlobalOp shared;
  if (int64_t bytes = kernel.getSharedBytes().value_or(0))
    shared = declareShared(bytes);

  LLVM::LLVMFuncOp function = createFunction();
  startKernel(function);
  thread = threadId();
  wave = waveOfThread();
  if (shared)
    sharedBase = LLVM::AddressOfOp::create(builder, shared);
  if (failed(lowerBlock(*kernel.getBody())))
    return failure();
  LLVM::ReturnOp::create(builder, ValueRange());
  function.walk([&](Block *block) { orderByStores(*block, globalWrites); });
  kernel.erase();
  return success();
}

Val LaneLowering::waveOfThread() {
  unsigned lanes = target.arch().waveSize;
  return kernel.getThreads() == lanes ? i32(0)
                                      : uniform(thread >> log2Of(lanes));
}

LLVM::LLVMFuncOp LaneLowering::createFunction() {
  MLIRContext *context = builder.getContext();
  Type pointer = LLVM::LLVMPointerType::get(context, globalAddressSpace);
  auto types = llvm::map_to_vector(kernel.getArgumentTypes(), [&](Type type) {
    if (isa<kg::TensorMapType>(type))
      return Type(LLVM::LLVMPointerType::get(context));
    return isa<kg::PointerType>(type) ? pointer : type;
  });
  auto function = LLVM::LLVMFuncOp::create(
      builder, kernel.getName(),
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(context), types));
  builder.setInsertionPointToStart(function.addEntryBlock(builder));
  inputs.assign(kernel.args_begin(), kernel.args_end());
  bindInputs(function.getArguments());
  return function;
}

void LaneLowering::bindInputs(ValueRange values) {
  for (auto [old, value] : llvm::zip(inputs, values))
    parts[old] = {value};
}

Value LaneLowering::bitcast(Value value, Type type) {
  return builder.createOrFold<LLVM::BitcastOp>(type, value);
}

Val LaneLowering::number(Value old) {
  auto assume = old.getDefiningOp<kg::AssumeOp>();
  return assume ? number(assume.getValue()) : wrap(parts.at(old).front());
}

LogicalResult LaneLowering::lowerBlock(Block &block) {
  Values outerInputs = flatten(inputs);
  llvm::SaveAndRestore outerThread(thread), outerWave(wave);
  if (isOuterLoop(block.getParentOp()))
    forgetInputs();
  for (Operation &op : block) {
    builder.setLoc(op.getLoc());
    bool loops = kg::holds<scf::ForOp>(&op);
    bool hasParked = loops && parkNumbersBefore(&op);
    if (failed(lowerOp(&op)))
      return failure();
    if (hasParked || (loops && (op.getParentOfType<scf::ForOp>() ||
                                fillsScalarRegisters(&op))))
      forgetInputs();
  }
  endBlock(block);
  inputs.truncate(outerInputs.size());
  bindInputs(outerInputs);
  return success();
}

LogicalResult LaneLowering::lowerOp(Operation *op) {
  auto done = [](auto lowerIt) {
    return [lowerIt](auto op) {
      lowerIt(op);
      return success();
    };
  };
  auto unallocated = [&] {
    return op->emitOpError("has no address; run kg-allocate-shared first");
  };
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<scf::ForOp, scf::IfOp, scf::WhileOp, kg::AnyOp, kg::ArriveOp,
            kg::FetchAddOp>([&](auto op) { return lower(op); })
      .Case([&](scf::ConditionOp test) {
        scf::ConditionOp::create(builder, number(test.getCondition()).value(),
                                 flatten(test.getArgs()));
        return success();
      })
      .Case([&](scf::YieldOp yield) {
        scf::YieldOp::create(builder, flatten(yield.getOperands()));
        return success();
      })
      .Case<kg::IotaOp, kg::Exp2Op, kg::RescaleOp, kg::UnpackOp, kg::LoadOp,
            kg::ScrubOp>(done([&](auto op) { lower(op); }))
      .Case<kg::ReduceOp, kg::ScanOp>([&](auto op) -> LogicalResult {
        if (!kernel.getSharedBytes())
          return unallocated();
        lower(op);
        return success();
      })
      .Case<kg::StoreOp, kg::AtomicOp>(done([&](auto write) {
        if (!isa<kg::StoreOp>(op) || !storeOwnWay(cast<kg::StoreOp>(op)))
          lowerWrite(write.getPlace(), write.getValue(), isa<kg::AtomicOp>(op));
      }))
      .Case<kg::BroadcastOp>(done([&](auto op) { rename(op.getSource(), op); }))
      .Case([&](kg::ConvertOp convert) -> LogicalResult {
        if (std::optional<unsigned> bit = kg::pooledLaneBit(convert)) {
          poolLanes(convert, *bit);
          return success();
        }
        if (!kg::layoutOf(convert).sameThreads(
                kg::layoutOf(convert.getSource())))
          return op->emitOpError(
              "crosses threads; run kg-route-converts first");
        rename(convert.getSource(), convert);
        return success();
      })
      .Case<kg::ExtractOp>(done([&](auto op) {
        rename(op.getSource(), op,
               {op.getRowAttr().getInt(), op.getColAttr().getInt()});
      }))
      .Case<kg::ReshapeOp, kg::TransposeOp>(done([&](auto op) {
        // A product looks through the transpose of a shared tile.
        if (kg::isTile(op.getType()))
          tiles[op] = Registers(registersOf(op.getSource()));
      }))
      .Case<kg::NumberOp>(done([&](auto op) {
        parts[op] = {
            uniform(wrap(registersOf(op.getSource()).at(builder, 0))).value()};
      }))
      .Case<kg::AssumeOp>(
          done([&](auto op) { parts[op] = {number(op.getValue()).value()}; }))
      .Case<kg::ViewOp>(done([](auto) { /* Accesses read its operands. */ }))
      .Case([&](kg::AllocOp alloc) -> LogicalResult {
        if (!alloc.getOffset() || !sharedBase)
          return unallocated();
        parts[alloc] = {anchorShared(i32(*alloc.getOffset())).value(),
                        i32(0).value()};
        return success();
      })
      .Case<kg::SliceOp>(done([&](auto slice) {
        auto ring = slice.getRing().template getDefiningOp<kg::AllocOp>();
        Val offset = number(slice.getSlot());
        if (!slice.getInBytes())
          offset = offset * ring.getStride().value_or(0);
        parts[slice] = {number(ring).value(), anchorShared(offset).value()};
      }))
      .Case<kg::SlotStrideOp>(done([&](auto op) {
        auto ring = op.getRing().template getDefiningOp<kg::AllocOp>();
        parts[op] = {i32(ring.getStride().value_or(0)).value()};
      }))
      .Case<kg::BarrierOp, kg::DeallocOp>(done([&](auto) { barrier(); }))
      .Case<kg::PublishOp>(done([&](auto op) { publish(op.getGlobal()); }))
      .Default([&](Operation *) {
        if (isa<kg::KGDialect>(op->getDialect()))
          return lowerOwn(op);
        if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat)))
          lowerConstant(op, splat);
        else if (op->hasTrait<OpTrait::ConstantLike>() &&
                 kg::isTile(op->getResult(0).getType()))
          return LogicalResult(op->emitOpError("of a tile must be a splat"));
        else
          lowerElementwise(op);
        return success();
      });
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

/// Tiles cross loops in the pieces that their instructions take, since LLVM
/// copies registers to regroup a loop's values.
size_t LaneLowering::pieceWidth(Type tile) {
  Layout layout = kg::layoutOf(tile);
  if (kg::elementBytesOf(tile) == 4)
    for (const MatrixAtom &atom : target.arch().atoms)
      if (!atom.isWarpgroup() && atom.accumulatesInto(layout))
        return atom.result.registerCount();
  if (kg::elementBytesOf(tile) == 1)
    return std::min(layout.vectorWidth(Col), kg::copyBytes);
  return kg::elementBytesOf(tile) == 2 ? std::min(layout.registerCount(), 8U)
                                       : 1;
}

/// LLVM would give each byte of a vector a register of its own.
Value LaneLowering::carrierOf(Value piece) {
  auto type = dyn_cast<VectorType>(piece.getType());
  if (!type || type.getElementTypeBitWidth() != 8)
    return piece;
  int64_t bytes = type.getNumElements();
  return bitcast(piece, bytes < 4
                            ? builder.getIntegerType(8 * bytes)
                            : packedType(builder.getI32Type(), bytes / 4));
}

LaneLowering::Values LaneLowering::flatten(ValueRange olds) {
  Values values;
  for (Value old : olds) {
    if (!kg::isTile(old.getType())) {
      llvm::append_range(values, parts.at(old));
      continue;
    }
    const Registers &registers = registersOf(old);
    size_t width = pieceWidth(old.getType());
    for (size_t i = 0; i < registers.size(); i += width)
      values.push_back(carrierOf(registers.slice(i, width).pack(builder)));
  }
  return values;
}

/// `models` are lowered values of the same types as `olds`.
void LaneLowering::unflatten(ValueRange olds, ValueRange models,
                             ValueRange values) {
  for (auto [old, model] : llvm::zip(olds, models)) {
    size_t count = 0;
    if (kg::isTile(old.getType())) {
      size_t width = pieceWidth(old.getType());
      count = registersOf(model).size() / width;
      Type piece = packedType(kg::elementOf(old.getType()), width);
      tiles[old] = Registers(
          llvm::map_to_vector(values.take_front(count), [&](Value carrier) {
            return carrier.getType() == piece ? carrier
                                              : bitcast(carrier, piece);
          }));
    } else {
      count = parts.at(model).size();
      parts[old] = Values(values.take_front(count));
    }
    values = values.drop_front(count);
  }
}

LogicalResult LaneLowering::lower(scf::ForOp old) {
  LogicalResult result = success();
  auto loop = scf::ForOp::create(
      builder, number(old.getLowerBound()).value(),
      number(old.getUpperBound()).value(), number(old.getStep()).value(),
      flatten(old.getInitArgs()),
      [&](OpBuilder &, Location, Value counter, ValueRange carried) {
        parts[old.getInductionVar()] = {counter};
        unflatten(old.getRegionIterArgs(), old.getInitArgs(), carried);
        result = lowerBlock(*old.getBody());
      },
      old.getUnsignedCmp());
  if (isOuterLoop(old))
    loop->setAttr("loop_annotation",
                  LLVM::LoopAnnotationAttr::get(
                      builder.getContext(), {}, {}, {}, {}, {},
                      builder.getAttr<LLVM::LoopLICMAttr>(
                          builder.getBoolAttr(true), BoolAttr()),
                      {}, {}, {}, {}, {}, {}, {}, {}, {}));
  unflatten(old.getResults(), old.getInitArgs(), loop.getResults());
  return result;
}

LogicalResult LaneLowering::lower(scf::IfOp old) {
  // The result types are known only once a branch has been lowered.
  std::array<Region, 2> regions;
  for (auto [from, to] : llvm::zip(old->getRegions(), regions)) {
    if (from.empty())
      continue;
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&to.emplaceBlock());
    if (failed(lowerBlock(from.front()))) {
      to.dropAllReferences();
      return failure();
    }
  }
  auto branch = scf::IfOp::create(
      builder, regions[0].front().getTerminator()->getOperandTypes(),
      number(old.getCondition()).value(), /*addThenBlock=*/false,
      /*addElseBlock=*/false);
  branch.getThenRegion().takeBody(regions[0]);
  branch.getElseRegion().takeBody(regions[1]);
  unflatten(old.getResults(), old.thenYield().getOperands(),
            branch.getResults());
  return success();
}

LogicalResult LaneLowering::lower(scf::WhileOp old) {
  // Each region's arguments are like the values that lead to it.
  std::array<Region, 2> regions;
  std::array<ValueRange, 2> sources{old.getInits(),
                                    old.getConditionOp().getArgs()};
  for (auto [from, to, source] :
       llvm::zip(old->getRegions(), regions, sources)) {
    Block &block = to.emplaceBlock();
    OpBuilder::InsertionGuard guard(builder);
    // Only the types count, so the ops that this makes go unused.
    Block scratch;
    builder.setInsertionPointToStart(&scratch);
    for (Value value : flatten(source))
      block.addArgument(value.getType(), builder.getLoc());
    builder.setInsertionPointToStart(&block);
    unflatten(from.getArguments(), source, block.getArguments());
    if (failed(lowerBlock(from.front()))) {
      for (Region &region : regions)
        region.dropAllReferences();
      return failure();
    }
  }
  auto loop = scf::WhileOp::create(
      builder, llvm::to_vector(regions[1].getArgumentTypes()),
      flatten(old.getInits()));
  loop.getBefore().takeBody(regions[0]);
  loop.getAfter().takeBody(regions[1]);
  unflatten(old.getResults(), sources[1], loop.getResults());
  return success();
}

} // namespace kernelgen
