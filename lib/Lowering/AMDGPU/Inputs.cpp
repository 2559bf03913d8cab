//===- Inputs.cpp - Numbers that stay out of scalar registers -------------===//
//
// A wave has about a hundred scalar registers, and inner loops need them. So
// outer loops read the kernel's arguments again wherever they need them.
//
// Page tables, and a resource or descriptor for each page, leave room for
// little else, and so does a state. Such a kernel also parks the numbers of its
// outer loops in the lanes of a vector register. Unlike LLVM's spills, that
// never adds an instruction to an innermost loop.
//
//===----------------------------------------------------------------------===//

#include "AMDGPULowering.h"

#include "kernelgen/Dialect/Holds.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kernelgen {
namespace {

constexpr unsigned constantAddressSpace = 4, privateAddressSpace = 5;

/// The same value, where LLVM cannot see what it is.
Value hide(ImplicitLocOpBuilder &builder, StringRef constraints, Value value,
           bool isVolatile) {
  return LLVM::InlineAsmOp::create(
             builder, value.getType(), value, "", constraints, isVolatile,
             /*is_align_stack=*/false, LLVM::TailCallKind::None,
             LLVM::AsmDialectAttr(), ArrayAttr())
      .getRes();
}

unsigned wordsOf(Value number) {
  return number.getType().isInteger(64) ? 2 : 1;
}

/// Whether a value of `op`'s block is needed after an innermost loop in `op`
/// has run. A view reads its operands where it is accessed.
bool outlastsLoopIn(Value value, Operation *op) {
  bool isInnermost =
      isa<scf::ForOp>(op) &&
      llvm::none_of(op->getRegion(0).front(), [](Operation &each) {
        return kg::holds<scf::ForOp>(&each);
      });
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    if (isa<kg::ViewOp, kg::AssumeOp>(user))
      return outlastsLoopIn(user->getResult(0), op);
    Operation *sibling = op->getBlock()->findAncestorOpInBlock(*user);
    return sibling == op ? user != op && !isInnermost
                         : op->isBeforeInBlock(sibling);
  });
}

bool hasPages(kg::KernelOp kernel) {
  auto stopAtPages = [](kg::ViewOp view) {
    return view.getTable() ? WalkResult::interrupt() : WalkResult::advance();
  };
  return kernel.walk(stopAtPages).wasInterrupted();
}

/// The place of what it updates must outlast the tensor mover's descriptors.
bool carriesState(kg::KernelOp kernel) {
  return kg::holds<kg::IssueOp>(kernel.getOperation()) &&
         llvm::any_of(llvm::seq(kernel.getNumArguments()), [&](unsigned i) {
           auto role =
               kernel.getArgAttrOfType<StringAttr>(i, kg::KernelOp::roleKey);
           return role && role == "updated";
         });
}

} // namespace

SmallVector<int64_t> AMDGPULowering::argumentOffsets() {
  SmallVector<int64_t> offsets;
  int64_t end = 0;
  for (Type type : kernel.getArgumentTypes()) {
    int64_t size = type.isInteger(32) || type.isF32() ? 4 : 8;
    end = offsets.emplace_back(llvm::alignTo(end, size)) + size;
  }
  return offsets;
}

Value AMDGPULowering::opaqueScalar(Value value) {
  return hide(builder, "=s,0", value, /*isVolatile=*/false);
}

Val AMDGPULowering::opaqueVector(Val number) {
  return wrap(hide(builder, "=v,0", number.value(), /*isVolatile=*/false));
}

Val AMDGPULowering::anew(Val number) {
  return wrap(hide(builder, "=v,0", number.value(), /*isVolatile=*/true));
}

/// The stack slot of the register that has that word, which LLVM makes a
/// register.
Value AMDGPULowering::parkingFor(unsigned word) {
  while (parking.size() <= word / target.arch().waveSize) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(entry);
    parking.push_back(LLVM::AllocaOp::create(
        builder,
        LLVM::LLVMPointerType::get(builder.getContext(), privateAddressSpace),
        builder.getI32Type(), i32(1).value(), /*alignment=*/4));
    LLVM::StoreOp::create(builder, i32(0).value(), parking.back());
  }
  return parking[word / target.arch().waveSize];
}

bool AMDGPULowering::parkNumbersBefore(Operation *op) {
  if (!hasPages(kernel) && !carriesState(kernel))
    return false;
  Type type = builder.getI32Type();
  unsigned word = 0;
  for (Value parked : llvm::drop_begin(inputs, kernel.getNumArguments()))
    word += wordsOf(parked);
  auto park = [&](Value old) {
    if (!(old.getType().isIntOrFloat() && parts.contains(old)) ||
        (isa<FloatType>(old.getType()) && !old.getType().isF32()) ||
        old.getDefiningOp<kg::AssumeOp>() || matchPattern(old, m_Constant()) ||
        llvm::is_contained(inputs, old) || !outlastsLoopIn(old, op))
      return;
    inputs.push_back(old);
    Val bits = number(old);
    if (old.getType().isF32())
      bits = bits.bitsAs(DataType::I32);
    for (unsigned i = 0; i < wordsOf(old); ++i, ++word) {
      Value slot = parkingFor(word);
      std::array operands{(i ? bits >> 32 : bits).as(builder, type),
                          i32(word % target.arch().waveSize).value(),
                          Value(LLVM::LoadOp::create(builder, type, slot))};
      LLVM::StoreOp::create(builder, intrinsic("writelane", type, operands),
                            slot);
    }
  };
  for (Value argument : op->getBlock()->getArguments())
    park(argument);
  for (Operation &before :
       llvm::make_range(op->getBlock()->begin(), op->getIterator()))
    for (Value result : before.getResults())
      park(result);
  return true;
}

void AMDGPULowering::forgetInputs() {
  Value segment = intrinsic(
      "kernarg.segment.ptr",
      LLVM::LLVMPointerType::get(builder.getContext(), constantAddressSpace),
      {});
  segment = hide(builder, "=s,0", segment, /*isVolatile=*/true);
  Values values;
  for (auto [old, offset] : llvm::zip(kernel.getArguments(), argumentOffsets()))
    values.push_back(LLVM::LoadOp::create(
        builder, number(old).value().getType(), offsetBy(segment, offset),
        /*alignment=*/4, /*isVolatile=*/false, /*isNonTemporal=*/false,
        /*isInvariant=*/true));

  Type type = builder.getI32Type();
  unsigned word = 0;
  Value lanes;
  auto readWord = [&] {
    unsigned lane = word % target.arch().waveSize;
    if (Value slot = parkingFor(word++); lane == 0) {
      lanes = hide(builder, "=v,0", LLVM::LoadOp::create(builder, type, slot),
                   /*isVolatile=*/true);
      LLVM::StoreOp::create(builder, lanes, slot);
    }
    return intrinsic("readlane", type, {lanes, i32(lane).value()});
  };
  for (Value old : llvm::drop_begin(inputs, kernel.getNumArguments())) {
    Value bits = readWord();
    if (wordsOf(old) == 2)
      bits = Registers({bits, readWord()}).pack(builder);
    values.push_back(old.getType().getIntOrFloatBitWidth() < 32
                         ? wrap(bits).as(builder, old.getType())
                         : bitcast(bits, old.getType()));
  }
  bindInputs(values);
  thread = wrap(hide(builder, "=v,0", threadId().value(),
                     /*isVolatile=*/true)) &
           (kernel.getThreads() - 1);
  if (!parking.empty())
    wave = waveOfThread();
}

} // namespace kernelgen
