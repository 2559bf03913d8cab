//===- NVPTXLowering.cpp - Kernels, lanes and barriers --------------------===//

#include "NVPTXLowering.h"

#include "kernelgen/Dialect/Holds.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;

namespace kernelgen {
namespace {

constexpr int64_t mapBytes = 128, mapAlignment = 64;
constexpr int32_t allLanes = -1, lastLane = 31;

std::string constraintFor(Type type) {
  if (type.isF32())
    return "f";
  if (type.isInteger(1))
    return "b";
  if (type.isInteger(16))
    return "h";
  return type.isInteger(32) ? "r" : "l";
}

Value assemble(ImplicitLocOpBuilder &builder, TypeRange result,
               const Twine &text, SmallVector<std::string> constraints,
               ValueRange operands, bool hasEffects) {
  if (hasEffects)
    constraints.push_back("~{memory}");
  return LLVM::InlineAsmOp::create(
             builder, result, operands, text.str(),
             llvm::join(constraints, ","), hasEffects, /*is_align_stack=*/false,
             LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr())
      .getRes();
}

/// Whether the matrix unit reads a tile that lanes stored.
bool multipliesOwnStores(kg::KernelOp kernel) {
  return kg::holds<kg::ScrubOp>(kernel.getOperation()) ||
         kernel
             .walk([](kg::StoreOp store) {
               auto shared =
                   dyn_cast<kg::SharedType>(store.getMemory().getType());
               return shared && shared.getSwizzle().panel
                          ? WalkResult::interrupt()
                          : WalkResult::advance();
             })
             .wasInterrupted();
}

} // namespace

void NVPTXLowering::ptx(const Twine &text, ValueRange operands) {
  assemble(builder, {}, text,
           llvm::to_vector(llvm::map_range(operands.getTypes(), constraintFor)),
           operands, true);
}

Value NVPTXLowering::ptx(Type result, const Twine &text, ValueRange operands,
                         bool hasEffects) {
  SmallVector<std::string> constraints{"=" + constraintFor(result)};
  llvm::append_range(constraints,
                     llvm::map_range(operands.getTypes(), constraintFor));
  return assemble(builder, result, text, constraints, operands, hasEffects);
}

LaneLowering::Values NVPTXLowering::ptxOn(ValueRange tied, bool reads,
                                          const Twine &text,
                                          ValueRange inputs) {
  SmallVector<std::string> constraints;
  for (Type type : tied.getTypes())
    constraints.push_back("=" + constraintFor(type));
  for (Type type : inputs.getTypes())
    constraints.push_back(constraintFor(type));
  Values operands(inputs);
  for (size_t i = 0; reads && i < tied.size(); ++i) {
    constraints.push_back(std::to_string(i));
    operands.push_back(tied[i]);
  }
  Type type = LLVM::LLVMStructType::getLiteral(
      builder.getContext(), llvm::to_vector(tied.getTypes()));
  Value all = assemble(builder, type, text, constraints, operands, true);
  Values results;
  for (int64_t i = 0; i < std::ssize(tied); ++i)
    results.push_back(LLVM::ExtractValueOp::create(builder, all, i));
  return results;
}

void NVPTXLowering::ptxInOneLane(const Twine &text, ValueRange operands) {
  ptx("{ .reg .pred one; elect.sync _|one, -1; @one " + text + " }", operands);
}

Value NVPTXLowering::intrinsic(StringRef name, Type result,
                               ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(
             builder, result, builder.getStringAttr("llvm.nvvm." + name),
             operands)
      .getResult(0);
}

Val NVPTXLowering::sharedOffset(Value address) {
  return wrap(LLVM::PtrToIntOp::create(builder, builder.getI32Type(), address));
}

void NVPTXLowering::startKernel(LLVM::LLVMFuncOp function) {
  function.setCConv(LLVM::CConv::PTX_Kernel);
  constexpr unsigned threadsOnEachSimd = 4 * 32;
  unsigned groups =
      llvm::divideCeil(kernel.getOccupancy().value_or(1) * threadsOnEachSimd,
                       kernel.getThreads());
  SmallVector<Attribute> attributes{builder.getStrArrayAttr(
      {"nvvm.reqntid", std::to_string(kernel.getThreads())})};
  // Without the second limit, ptxas ignores setmaxnreg.
  if (kernel.getOccupancy() || !kernel.getOps<kg::RolesOp>().empty())
    attributes.push_back(
        builder.getStrArrayAttr({"nvvm.minctasm", std::to_string(groups)}));
  if (kernel.getPaired())
    attributes.push_back(
        builder.getStrArrayAttr({"nvvm.cluster_dim", "2,1,1"}));
  function.setPassthroughAttr(builder.getArrayAttr(attributes));

  for (auto [i, type] : llvm::enumerate(kernel.getArgumentTypes()))
    if (isa<kg::TensorMapType>(type)) {
      function.setArgAttr(i, LLVM::LLVMDialect::getByValAttrName(),
                          TypeAttr::get(LLVM::LLVMArrayType::get(
                              builder.getI8Type(), mapBytes)));
      function.setArgAttr(i, LLVM::LLVMDialect::getAlignAttrName(),
                          builder.getI64IntegerAttr(mapAlignment));
    }
  if (kernel.getOps<kg::RolesOp>().empty())
    awaitEarlierKernel();
}

/// A kernel is launched while the one before it still runs, which hides the
/// launch. To let the next one start any sooner is slower: its workgroups then
/// crowd onto the few units that are free.
void NVPTXLowering::awaitEarlierKernel() {
  ptx("griddepcontrol.wait;");
  ptx("griddepcontrol.launch_dependents;");
}

/// The launch gives the size, which may then pass 48 KiB.
LLVM::GlobalOp NVPTXLowering::declareShared(int64_t) {
  return LLVM::GlobalOp::create(
      builder, LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
      /*isConstant=*/false, LLVM::Linkage::External,
      (kernel.getName() + "_shared").str(), Attribute(), /*alignment=*/1024,
      sharedAddressSpace);
}

Val NVPTXLowering::threadId() {
  return wrap(intrinsic("read.ptx.sreg.tid.x", builder.getI32Type()));
}

Val NVPTXLowering::fromLane(Val value, Val lane) {
  return wrap(intrinsic("shfl.sync.idx.i32", builder.getI32Type(),
                        {i32(allLanes).value(), value.value(), lane.value(),
                         i32(lastLane).value()}));
}

/// ptxas takes what one lane hands to all as uniform.
Val NVPTXLowering::uniform(Val value) { return fromLane(value, i32(0)); }

Value NVPTXLowering::fromOtherLane(Value value, unsigned bit) {
  Type word = builder.getI32Type();
  return bitcast(intrinsic("shfl.sync.bfly.i32", word,
                           {i32(allLanes).value(), bitcast(value, word),
                            i32(1 << bit).value(), i32(lastLane).value()}),
                 value.getType());
}

bool NVPTXLowering::reduceOverLanes(kg::Combiner combiner, Values &values) {
  StringRef name = combiner == kg::Combiner::Add   ? "redux.sync.add"
                   : combiner == kg::Combiner::Max ? "redux.sync.max"
                                                   : "redux.sync.min";
  for (Value &value : values)
    value = intrinsic(name, value.getType(), {value, i32(allLanes).value()});
  return true;
}

Value NVPTXLowering::inAnyLane(Value condition) {
  return intrinsic("vote.any.sync", builder.getI1Type(),
                   {i32(allLanes).value(), condition});
}

void NVPTXLowering::barrier() {
  if (multipliesOwnStores(kernel))
    ptx("fence.proxy.async.shared::cta;");
  barrierOfLanes();
}

/// Barrier 0 is the whole workgroup's, with any producer.
void NVPTXLowering::barrierOfLanes() {
  ptx("bar.sync 1, " + Twine(kernel.getWaves() * target.arch().waveSize) + ";");
}

Val NVPTXLowering::addToCounter(Value address, Val amount) {
  Type type = amount.value().getType();
  return wrap(ptx(type,
                  "atom.acquire.gpu.global.add.u" +
                      Twine(type.getIntOrFloatBitWidth()) + " $0, [$1], $2;",
                  {address, amount.value()}, /*hasEffects=*/true));
}

Value NVPTXLowering::exp2(Value value, bool isFast) {
  return ptx(value.getType(),
             isFast ? "ex2.approx.ftz.f32 $0, $1;" : "ex2.approx.f32 $0, $1;",
             value);
}

void NVPTXLowering::addAtomically(Value address, Value addend) {
  Type element = kg::elementOf(addend.getType());
  bool isPair = isa<VectorType>(addend.getType());
  std::string type = element.isBF16()  ? "noftz.bf16"
                     : element.isF16() ? "noftz.f16"
                     : element.isF32() ? "f32"
                                       : "u32";
  if (isPair)
    type += "x2";
  if (kg::elementBytesOf(element) == 2)
    addend = bitcast(addend, builder.getIntegerType(isPair ? 32 : 16));
  bool isShared =
      cast<LLVM::LLVMPointerType>(address.getType()).getAddressSpace() ==
      sharedAddressSpace;
  ptx(StringRef(isShared ? "red.shared.add." : "red.global.add.") + type +
          " [$0], $1;",
      {isShared ? sharedOffset(address).value() : address, addend});
}

/// LLVM 22 drops the hint. Only whole 16-byte vectors are worth it.
bool NVPTXLowering::accessOnce(Value address, Type vector, Value &data) {
  auto elements = dyn_cast<VectorType>(vector);
  if (!elements ||
      elements.getNumElements() * kg::elementBytesOf(vector) != kg::copyBytes)
    return false;
  Type words = VectorType::get(4, builder.getI32Type());
  if (!data) {
    Values loaded =
        ptxOn(Values(4, i32(0).value()), /*reads=*/false,
              "ld.global.cs.v4.b32 {$0, $1, $2, $3}, [$4];", address);
    data = bitcast(Registers(loaded).pack(builder), vector);
    return true;
  }
  Registers stored(bitcast(data, words));
  Values operands{address};
  for (unsigned i = 0; i < stored.size(); ++i)
    operands.push_back(stored.at(builder, i));
  ptx("st.global.cs.v4.b32 [$0], {$1, $2, $3, $4};", operands);
  return true;
}

/// LLVM would want a library for the transcendental functions.
Value NVPTXLowering::shortcut(Operation *op, ValueRange operands) {
  // Told to store the low byte of a float's register, ptxas 13.0 converts the
  // float instead.
  if (isa<arith::TruncIOp>(op) &&
      op->getOperand(0).getDefiningOp<arith::BitcastOp>() &&
      operands[0].getType().isInteger(32)) {
    Value low = ptx(builder.getI32Type(), "and.b32 $0, $1, 0xffff;", operands);
    return wrap(low).as(builder, kg::elementOf(op->getResult(0).getType()));
  }

  auto quotient = dyn_cast<arith::DivFOp>(op);
  if (quotient && quotient.getFastmath() == arith::FastMathFlags::afn &&
      operands[1].getType().isF32() && matchPattern(operands[0], m_OneFloat()))
    return ptx(operands[1].getType(), "rcp.approx.ftz.f32 $0, $1;",
               operands[1]);
  if (!isa<math::ExpOp, math::Exp2Op, math::LogOp, math::Log2Op>(op))
    return {};

  Registers sources(operands[0]);
  Type element = kg::elementOf(operands[0].getType());
  Values results;
  for (unsigned i = 0; i < sources.size(); ++i) {
    Val x = wrap(sources.at(builder, i)).to(DataType::F32);
    if (isa<math::ExpOp>(op))
      x = x * std::numbers::log2e;
    x = wrap(
        isa<math::ExpOp, math::Exp2Op>(op)
            ? exp2(x.value(), /*isFast=*/false)
            : ptx(builder.getF32Type(), "lg2.approx.f32 $0, $1;", x.value()));
    if (isa<math::LogOp>(op))
      x = x * std::numbers::ln2;
    results.push_back(x.as(builder, element));
  }
  return Registers(results).pack(builder);
}

LogicalResult NVPTXLowering::lowerOwn(Operation *op) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](kg::BlockIdOp id) {
        std::string name = "read.ptx.sreg.ctaid.";
        parts[id] = {
            intrinsic(name + "xyz"[id.getDimension()], builder.getI32Type())};
        return success();
      })
      .Case([](kg::PhaseOp) { return success(); })
      .Case<kg::AcquireOp, kg::AwaitOp, kg::CommitOp, kg::CopyOp,
            kg::PassTurnOp, kg::ReleaseOp, kg::ReserveOp, kg::TakeTurnOp>(
          [&](auto own) {
            lower(own);
            return success();
          })
      .Case<kg::ChannelOp, kg::MmaOp, kg::RolesOp>(
          [&](auto own) { return lower(own); })
      .Default([](Operation *other) {
        return other->emitOpError("cannot be lowered for this target");
      });
}

} // namespace kernelgen
