//===- AMDGPULowering.cpp - Kernels, lanes and barriers -------------------===//

#include "AMDGPULowering.h"

#include "kernelgen/Support/Error.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// The reach of a shared-memory instruction's immediate offset.
constexpr int64_t sharedOffsetReach = 1 << 16;

Value inlineAssembly(ImplicitLocOpBuilder &builder, StringRef text,
                     StringRef constraints, Value operand) {
  SmallVector<Value> operands;
  if (operand)
    operands.push_back(operand);
  return LLVM::InlineAsmOp::create(
             builder, ValueRange(operands).getTypes(), operands, text,
             constraints, /*has_side_effects=*/!operand,
             /*is_align_stack=*/false, LLVM::TailCallKind::None,
             LLVM::AsmDialectAttr(), ArrayAttr())
      .getRes();
}

} // namespace

void AMDGPULowering::startKernel(LLVM::LLVMFuncOp function) {
  const Architecture &arch = target.arch();
  int32_t threads = kernel.getWaves() * arch.waveSize;
  function->setAttr("rocdl.kernel", builder.getUnitAttr());
  function->setAttr("rocdl.reqd_work_group_size",
                    builder.getDenseI32ArrayAttr({threads, 1, 1}));
  function->setAttr("rocdl.flat_work_group_size",
                    builder.getStringAttr(strCat(threads, ',', threads)));
  if (std::optional<uint32_t> waves = kernel.getOccupancy())
    function->setAttr("rocdl.waves_per_eu", builder.getI32IntegerAttr(*waves));
  // With both files in use, LLVM copies accumulators between them, or spills.
  if (arch.hasAccumulatorFile)
    function.setPassthroughAttr(builder.getArrayAttr(
        builder.getStrArrayAttr({"amdgpu-agpr-alloc", "0"})));
  // Where the hardware can, it puts these in registers before the wave starts.
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    function.setArgAttr(i, LLVM::LLVMDialect::getInRegAttrName(),
                        builder.getUnitAttr());
  if (arch.errata.loneFirstAccess)
    inlineAssembly(builder, "global_wb\n\tv_nop", "~{memory}", {});
}

Val AMDGPULowering::threadId() {
  return wrap(ROCDL::ThreadIdXOp::create(builder, builder.getI32Type(),
                                         LLVM::ConstantRangeAttr()));
}

Val AMDGPULowering::uniform(Val value) {
  return wrap(ROCDL::ReadfirstlaneOp::create(builder, builder.getI32Type(),
                                             value.value()));
}

Value AMDGPULowering::opaqueScalar(Value value) {
  return inlineAssembly(builder, "", "=s,0", value);
}

Value AMDGPULowering::bitcast(Value value, Type type) {
  return builder.createOrFold<LLVM::BitcastOp>(type, value);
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

/// The fences cover only shared memory, so global loads stay in flight. They
/// also stop LLVM, which does not know that the tensor data mover writes shared
/// memory, from moving accesses past a transfer.
void AMDGPULowering::barrier() {
  auto fence = [&](LLVM::AtomicOrdering ordering) {
    LLVM::FenceOp::create(builder, ordering, "workgroup")
        ->setAttr(LLVM::LLVMDialect::getMmraAttrName(),
                  builder.getAttr<LLVM::MMRATagAttr>("amdgpu-synchronize-as",
                                                     "local"));
  };
  fence(LLVM::AtomicOrdering::release);
  if (target.arch().hasSplitBarrier) {
    constexpr int workgroupBarrier = -1;
    ROCDL::BarrierSignalOp::create(builder, workgroupBarrier);
    ROCDL::BarrierWaitOp::create(builder, workgroupBarrier);
  } else {
    ROCDL::SBarrierOp::create(builder);
  }
  fence(LLVM::AtomicOrdering::acquire);
}

Value AMDGPULowering::exp2(Value value, bool mayFlush) {
  if (!mayFlush)
    return LLVM::Exp2Op::create(builder, value);
  return ROCDL::ROCDLExp2::create(builder, value.getType(), value);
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
            kg::PhaseOp, kg::WaitOp, kg::UniformOp>([&](auto own) {
        lower(own);
        return success();
      })
      .Case([&](kg::MmaOp mma) { return lower(mma); })
      .Default([](Operation *other) {
        return other->emitOpError("cannot be lowered before it is scheduled");
      });
}

} // namespace kernelgen
