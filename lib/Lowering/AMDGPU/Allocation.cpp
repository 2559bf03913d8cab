//===- Allocation.cpp - Steering LLVM's register allocator ----------------===//
//
// The largest tiles fill a register file with sums. Left free, LLVM moves them
// about, for which there is no room, or scatters them, which costs gfx1250 an
// instruction for each change of bank.
//
//===----------------------------------------------------------------------===//

#include "Allocation.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Instructions.h"

using namespace llvm;

namespace kernelgen {
namespace {

/// LLVM takes a loop's vector apart if it starts as a constant, and the parts
/// then leave the accumulator file on every trip.
void hideFirstSums(PHINode &sums) {
  Type *type = sums.getType();
  auto *hide = InlineAsm::get(FunctionType::get(type, type, false), "", "=a,0",
                              /*hasSideEffects=*/true);
  for (Use &first : sums.incoming_values())
    if (isa<Constant>(first))
      first = CallInst::Create(
          hide, first.get(), "",
          sums.getIncomingBlock(first)->getTerminator()->getIterator());
}

/// A load widens a byte for nothing; after a loop's edge it takes an
/// instruction.
void widenBeforeEdges(PHINode &byte, ZExtInst &wide) {
  auto *word = PHINode::Create(wide.getType(), 2, "", byte.getIterator());
  for (auto [value, from] : zip(byte.incoming_values(), byte.blocks()))
    word->addIncoming(new ZExtInst(value, wide.getType(), "",
                                   from->getTerminator()->getIterator()),
                      from);
  wide.replaceAllUsesWith(word);
  wide.eraseFromParent();
  byte.eraseFromParent();
}

/// A pass that looks at the products, and changes no instruction's effect.
class ProductPass : public MachineFunctionPass {
protected:
  using MachineFunctionPass::MachineFunctionPass;

  void getAnalysisUsage(AnalysisUsage &usage) const override {
    usage.setPreservesAll();
    MachineFunctionPass::getAnalysisUsage(usage);
  }

  /// LLVM installs no header of the AMDGPU back end, so names must do.
  static SmallVector<MachineInstr *> productsOf(MachineFunction &function) {
    const TargetInstrInfo &info = *function.getSubtarget().getInstrInfo();
    SmallVector<MachineInstr *> products;
    for (MachineBasicBlock &block : function)
      for (MachineInstr &instruction : block)
        if (StringRef name = info.getName(instruction.getOpcode());
            name.starts_with("V_MFMA") || name.starts_with("V_WMMA"))
          products.push_back(&instruction);
    return products;
  }
};

class SumInPlace : public ProductPass {
public:
  SumInPlace() : ProductPass(id) {}

  bool runOnMachineFunction(MachineFunction &function) override {
    constexpr unsigned result = 0, addend = 3;
    for (MachineInstr *product : productsOf(function))
      if (const MachineOperand &sum = product->getOperand(addend);
          sum.isReg() && sum.isKill() && !sum.isTied() && !sum.getSubReg() &&
          !product->getOperand(result).isEarlyClobber())
        product->tieOperands(result, addend);
    return true;
  }

private:
  static inline char id = 0;
};

/// Sums take the two upper banks in the order of their products. The first
/// operand, which changes with each product, takes the second bank. The other
/// joins it if that leaves room, and leaves the lowest registers to scales,
/// which can only be in the first bank.
class GatherInBanks : public ProductPass {
public:
  GatherInBanks() : ProductPass(id) {}

  bool runOnMachineFunction(MachineFunction &function) override {
    constexpr unsigned bank = 256, narrow = 8, forScales = 80;
    values = &function.getRegInfo();
    registers = function.getSubtarget().getRegisterInfo();
    DenseSet<Register> seen;
    unsigned nextSum = 0;
    for (MachineInstr *product : productsOf(function)) {
      auto sources = make_filter_range(product->explicit_uses(),
                                       std::mem_fn(&MachineOperand::isReg));
      Register sum = product->getOperand(0).getReg();
      Register first = sources.begin()->getReg();
      Register second = std::next(sources.begin())->getReg();
      if (seen.insert(sum).second) {
        prefer(sum, 2 * bank + nextSum % (2 * bank), widthOf(sum));
        nextSum += widthOf(sum);
      }
      if (seen.insert(first).second)
        prefer(first, bank, bank);
      if (!seen.insert(second).second)
        continue;
      if (widthOf(first) <= narrow && widthOf(second) <= narrow)
        prefer(second, bank, bank);
      prefer(second, forScales, bank - forScales);
      prefer(second, bank, bank);
    }
    return true;
  }

private:
  unsigned widthOf(Register value) const {
    return registers->getRegSizeInBits(value, *values) / 32;
  }

  void prefer(Register value, unsigned first, unsigned count) {
    constexpr unsigned numberBits = 0x3ff;
    for (MCPhysReg choice : *values->getRegClass(value))
      if (unsigned number = registers->getEncodingValue(choice) & numberBits;
          number - first < count && number % widthOf(value) == 0)
        values->addRegAllocationHint(value, choice);
  }

  static inline char id = 0;
  MachineRegisterInfo *values = nullptr;
  const TargetRegisterInfo *registers = nullptr;
};

} // namespace

void shapeLoopValues(Function &function) {
  bool usesAccumulatorFile =
      function.getFnAttributeAsParsedInteger("amdgpu-agpr-alloc") != 0;
  for (BasicBlock &block : function)
    for (PHINode *value : to_vector(make_pointer_range(block.phis()))) {
      if (usesAccumulatorFile && value->getType()->isVectorTy())
        hideFirstSums(*value);
      if (value->getType()->isIntegerTy(8) && value->hasOneUse())
        if (auto *wide = dyn_cast<ZExtInst>(value->user_back()))
          widenBeforeEdges(*value, *wide);
    }
}

Pass *createSumInPlace() { return new SumInPlace; }
Pass *createGatherInBanks() { return new GatherInBanks; }

} // namespace kernelgen
