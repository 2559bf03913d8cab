//===- AMDGPULowering.cpp - Kernels, lanes and barriers -------------------===//

#include "AMDGPULowering.h"

#include "Allocation.h"

#include "kernelgen/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// The reach of a shared-memory instruction's immediate offset.
constexpr int64_t sharedOffsetReach = 1 << 16;
/// Enough for a product's arguments. With all 32 user SGPRs of gfx1250 in use,
/// LLVM 22 would declare none.
constexpr int64_t preloadedBytes = 80;

/// Whether the sums that share an operand take half of a SIMD's registers. No
/// second wave then fits, and the sums can have a part of the file to
/// themselves.
bool hasLargeSums(kg::KernelOp kernel, const Architecture &arch) {
  unsigned most = 0;
  kernel.walk([&](kg::MmaOp op) {
    unsigned registers = 0;
    for (Operation *user : op.getA().getUsers())
      if (isa<kg::MmaOp>(user))
        registers += kg::layoutOf(user->getResult(0)).registerCount();
    most = std::max(most, registers);
  });
  return most == arch.registersPerSimd / 2;
}

bool hasNestedLoops(kg::KernelOp kernel) {
  auto stopIfNested = [](scf::ForOp loop) {
    return kg::mayRepeat(loop) ? WalkResult::interrupt()
                               : WalkResult::advance();
  };
  return kernel.walk(stopIfNested).wasInterrupted();
}

/// Arithmetic gives a NaN the bits of an operand's, or only the quiet bit. So
/// where all floats start as bf16, no NaN has any bit in its lower half.
bool hasOnlyShortNaNs(kg::KernelOp kernel) {
  auto isOtherFloat = [](Type type) {
    return isa<FloatType>(kg::elementOf(type)) && !kg::elementOf(type).isBF16();
  };
  auto brings = [&](Operation *op) {
    return isa<kg::LoadOp, kg::MmaOp, kg::UnpackOp, arith::BitcastOp>(op) &&
                   isOtherFloat(op->getResult(0).getType())
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return !kernel.walk(brings).wasInterrupted();
}

} // namespace

Value AMDGPULowering::intrinsic(const Twine &name, Type result,
                                ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(
             builder, result, builder.getStringAttr("llvm.amdgcn." + name),
             operands)
      .getResult(0);
}

void AMDGPULowering::startKernel(LLVM::LLVMFuncOp function) {
  const Architecture &arch = target.arch();
  entry = &function.front();
  int32_t threads = kernel.getWaves() * arch.waveSize;
  function->setAttr("rocdl.kernel", builder.getUnitAttr());
  function->setAttr("rocdl.reqd_work_group_size",
                    builder.getDenseI32ArrayAttr({threads, 1, 1}));
  function->setAttr("rocdl.flat_work_group_size",
                    builder.getStringAttr(strCat(threads, ',', threads)));
  if (std::optional<uint32_t> waves = kernel.getOccupancy())
    function->setAttr("rocdl.waves_per_eu", builder.getI32IntegerAttr(*waves));
  bool isLarge = hasLargeSums(kernel, arch);
  SmallVector<Attribute> wishes;
  // Left to choose, LLVM copies sums between the two files, or spills.
  if (arch.hasAccumulatorFile)
    wishes.push_back(
        builder.getStrArrayAttr({"amdgpu-agpr-alloc", isLarge ? "256" : "0"}));
  if (isLarge)
    wishes.push_back(builder.getStringAttr(largeSumsKey));
  // LLVM would take arguments that are read again for indirect addresses, and
  // give up occupancy.
  if (hasNestedLoops(kernel))
    for (StringRef hint : {"amdgpu-wave-limiter", "amdgpu-memory-bound"})
      wishes.push_back(builder.getStrArrayAttr({hint, "false"}));
  if (!wishes.empty())
    function.setPassthroughAttr(builder.getArrayAttr(wishes));
  nansAreShort = hasOnlyShortNaNs(kernel);
  // Where the hardware can, it puts these in registers before the wave starts.
  for (auto [i, offset] : llvm::enumerate(argumentOffsets()))
    if (offset < preloadedBytes)
      function.setArgAttr(i, LLVM::LLVMDialect::getInRegAttrName(),
                          builder.getUnitAttr());
}

Val AMDGPULowering::threadId() {
  return wrap(ROCDL::ThreadIdXOp::create(builder, builder.getI32Type(),
                                         LLVM::ConstantRangeAttr()));
}

Val AMDGPULowering::uniform(Val value) {
  return wrap(ROCDL::ReadfirstlaneOp::create(builder, builder.getI32Type(),
                                             value.value()));
}

LLVM::GlobalOp AMDGPULowering::declareShared(int64_t bytes) {
  return LLVM::GlobalOp::create(
      builder, LLVM::LLVMArrayType::get(builder.getI8Type(), bytes),
      /*isConstant=*/false, LLVM::Linkage::Internal,
      (kernel.getName() + ".lds").str(), Attribute(), /*alignment=*/16,
      sharedAddressSpace);
}

/// Past the reach of an immediate, LLVM would fold a tile's offset into each
/// access's, and then spend an addition on each.
Val AMDGPULowering::anchorShared(Val offset) {
  return kernel.getSharedBytes() > sharedOffsetReach &&
                 matchPattern(offset.value(), m_Constant())
             ? wrap(opaqueScalar(offset.value()))
             : offset;
}

Value AMDGPULowering::fromOtherLane(Value value, unsigned bit) {
  constexpr unsigned allRows = 0xf, allBanks = 0xf;
  constexpr unsigned swapNeighbours = 0xb1, swapPairs = 0x4e;
  constexpr unsigned rotateRowBy8 = 0x128, xorInRow = 0x160;
  Type word = builder.getI32Type();
  Value source = bitcast(value, word), result;
  auto permute = [&](unsigned control) {
    return ROCDL::DPPUpdateOp::create(
        builder, word, LLVM::PoisonOp::create(builder, word), source, control,
        allRows, allBanks, /*boundCtrl=*/true);
  };
  bool hasPermutes = target.arch().hasLanePermutes;

  if (bit < 2) {
    result = permute(bit == 0 ? swapNeighbours : swapPairs);
  } else if (bit == 3) {
    result = permute(rotateRowBy8);
  } else if (bit == 2 && hasPermutes) {
    result = permute(xorInRow | 4);
  } else if (bit == 4 && hasPermutes) {
    std::array lanes{i32(0x76543210).value(), i32(int32_t(0xfedcba98)).value()};
    result = ROCDL::PermlaneX16Op::create(builder, word, source, source,
                                          lanes[0], lanes[1], /*fi=*/true,
                                          /*boundControl=*/false);
  } else if (bit >= 4 && target.arch().hasLaneSwaps) {
    // The two results hold the values of the lower and of the upper lanes.
    Type pair =
        LLVM::LLVMStructType::getLiteral(word.getContext(), {word, word});
    Value swapped = bit == 4 ? Value(ROCDL::Permlane16SwapOp::create(
                                   builder, pair, source, source, false, false))
                             : ROCDL::Permlane32SwapOp::create(
                                   builder, pair, source, source, false, false);
    Val lower = wrap(LLVM::ExtractValueOp::create(builder, swapped, 0));
    Val upper = wrap(LLVM::ExtractValueOp::create(builder, swapped, 1));
    result = select((thread & (1 << bit)) > 0, lower, upper).value();
  } else if (bit < 5) {
    // The pattern is xor << 10 | or << 5 | and, within each 32 lanes.
    result = ROCDL::DsSwizzleOp::create(builder, word, source,
                                        i32(1 << bit << 10 | 0x1f).value());
  } else {
    result = ROCDL::DsBpermuteOp::create(
        builder, word, ((thread ^ (1 << bit)) * 4).value(), source);
  }
  return bitcast(result, value.getType());
}

Value AMDGPULowering::inAnyLane(Value condition) {
  Val lanes = wrap(ROCDL::BallotOp::create(
      builder, builder.getIntegerType(target.arch().waveSize), condition));
  return ((lanes == 0) ^ 1).value();
}

/// The fences emit no code. They stop LLVM, which does not know that the tensor
/// data mover writes shared memory, from moving accesses past a transfer. Wider
/// ones would wait for loads that should stay in flight, and LLVM 22 can drop
/// their wait for a store in a loop's previous trip.
void AMDGPULowering::barrier() {
  auto fence = [&](LLVM::AtomicOrdering ordering) {
    LLVM::FenceOp::create(builder, ordering, "wavefront");
  };
  fence(LLVM::AtomicOrdering::release);
  if (target.arch().hasSplitBarrier) {
    constexpr int workgroupBarrier = -1;
    ROCDL::WaitDscntOp::create(builder, 0);
    ROCDL::BarrierSignalOp::create(builder, workgroupBarrier);
    ROCDL::BarrierWaitOp::create(builder, workgroupBarrier);
  } else {
    ROCDL::SWaitcntOp::create(builder, target.arch().waitForShared);
    ROCDL::SBarrierOp::create(builder);
  }
  fence(LLVM::AtomicOrdering::acquire);
}

Value AMDGPULowering::exp2(Value value, bool isFast) {
  if (!isFast)
    return LLVM::Exp2Op::create(builder, value);
  return ROCDL::ROCDLExp2::create(builder, value.getType(), value);
}

Value AMDGPULowering::readTransposed(Value address, Type vector) {
  if (cast<VectorType>(vector).getNumElements() == 4)
    return ROCDL::ds_read_tr16_b64::create(builder, vector, address);
  return ROCDL::DsLoadTr16_B128::create(builder, vector, address);
}

/// Without an instruction for it, LLVM rounds a pair to bf16 in 11, of which 6
/// look after NaN. One with an empty lower half needs no such care.
Value AMDGPULowering::shortcut(Operation *op, ValueRange operands) {
  auto narrow = dyn_cast<arith::TruncFOp>(op);
  if (!narrow || target.arch().roundsToBf16 ||
      !kg::elementOf(narrow.getType()).isBF16() ||
      (narrow.getFastmath() != arith::FastMathFlags::nnan && !nansAreShort) ||
      !kg::elementOf(narrow.getIn().getType()).isF32() ||
      !isa<VectorType>(operands[0].getType()))
    return {};
  auto rounded = [&](unsigned index) {
    Val bits = wrap(bitcast(Registers(operands[0]).at(builder, index),
                            builder.getI32Type()));
    return bitcast((bits + ((bits >> 16) & 1) + 0x7fff).value(),
                   VectorType::get(2, builder.getBF16Type()));
  };
  Value low = rounded(0), high = rounded(1);
  return LLVM::ShuffleVectorOp::create(builder, low, high, ArrayRef{1, 3});
}

void AMDGPULowering::addAtomically(Value address, Value addend) {
  bool isShared =
      cast<LLVM::LLVMPointerType>(address.getType()).getAddressSpace() ==
      sharedAddressSpace;
  auto atomic = LLVM::AtomicRMWOp::create(
      builder,
      addend.getType().isInteger() ? LLVM::AtomicBinOp::add
                                   : LLVM::AtomicBinOp::fadd,
      address, addend, LLVM::AtomicOrdering::monotonic,
      isShared ? "workgroup" : "agent", /*alignment=*/4);
  // Tensors live in the GPU's own memory. Otherwise LLVM emits a retry loop.
  if (!isShared)
    for (StringRef promise :
         {"rocdl.no_fine_grained_memory", "rocdl.no_remote_memory"})
      atomic->setAttr(promise, builder.getUnitAttr());
}

void AMDGPULowering::lower(kg::BlockIdOp op) {
  Type type = builder.getI32Type();
  LLVM::ConstantRangeAttr anyRange;
  Value id;
  if (op.getDimension() == 0)
    id = ROCDL::BlockIdXOp::create(builder, type, anyRange);
  else if (op.getDimension() == 1)
    id = ROCDL::BlockIdYOp::create(builder, type, anyRange);
  else
    id = ROCDL::BlockIdZOp::create(builder, type, anyRange);
  parts[op] = {id};
}

LogicalResult AMDGPULowering::lowerOwn(Operation *op) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<kg::BlockIdOp, kg::DescriptorOp, kg::AdvanceOp, kg::IssueOp,
            kg::LoadToSharedOp, kg::PhaseOp, kg::WaitOp, kg::UniformOp>(
          [&](auto own) {
            lower(own);
            return success();
          })
      .Case([&](kg::MmaOp mma) { return lower(mma); })
      .Default([](Operation *other) {
        return other->emitOpError("cannot be lowered before it is scheduled");
      });
}

} // namespace kernelgen
