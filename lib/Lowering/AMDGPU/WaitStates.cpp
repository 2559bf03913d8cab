//===- WaitStates.cpp - CDNA's wait states, on every path -----------------===//
//
// LLVM 22 lacks some of the rules, and miscounts the others across branches: it
// tries a block only by the first path that reaches it, counts a branch that
// is not run, and looks only at the nearest product. This pass runs after
// LLVM's. The numbers are from the CDNA manuals' tables of required wait
// states.
//
//===----------------------------------------------------------------------===//

#include "WaitStates.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/MachineInstrBuilder.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"
#include "llvm/CodeGen/TargetSchedule.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

namespace kernelgen {
namespace {

/// No rule reaches further back; and none but a product's further than the
/// second.
constexpr unsigned reach = 20, shortReach = 5;
constexpr unsigned longestNop = 8;

using Registers = SmallVector<Register, 4>;

/// What the rules need to know of an instruction.
struct Traits {
  enum class Unit { Other, Scalar, Vector, Matrix, Shared, Memory };
  Unit unit = Unit::Other;
  StringRef name;
  /// The wait states that it takes, and for a product its passes.
  unsigned length = 1, passes = 0;
  /// Vector registers, in the order of the operands, and all others.
  Registers reads, writes, scalarReads, scalarWrites;
  /// A product's addend, or the data of a wide store.
  Registers held;
  bool hasScalarOffset = false, writesExec = false, writesM0 = false;

  bool isVector() const { return unit == Unit::Vector || unit == Unit::Matrix; }
  bool startsWithAny(std::initializer_list<StringRef> starts) const {
    return any_of(starts, [&](StringRef s) { return name.starts_with(s); });
  }
  bool isTranscendental() const {
    return startsWithAny({"V_EXP_", "V_LOG_", "V_RCP_", "V_RSQ_", "V_SQRT_",
                          "V_SIN_", "V_COS_"});
  }
};
using Unit = Traits::Unit;

class PadWaitStates : public MachineFunctionPass {
public:
  explicit PadWaitStates(const WaitStates &waits)
      : MachineFunctionPass(id), waits(waits) {}

  bool runOnMachineFunction(MachineFunction &function) override;

private:
  using Visits = SmallDenseSet<std::pair<const MachineBasicBlock *, unsigned>>;

  Traits describe(const MachineInstr &instruction) const;
  bool overlap(ArrayRef<Register> some, ArrayRef<Register> others) const;
  unsigned afterProduct(const Traits &first, const Traits &second) const;
  unsigned afterVector(const Traits &first, const Traits &second) const;
  unsigned needed(const Traits &first, const Traits &second) const;
  unsigned missing(const Traits &second, MachineBasicBlock &block,
                   MachineBasicBlock::reverse_instr_iterator at,
                   unsigned passed, Visits &visits) const;
  void breakClauses(MachineFunction &function, unsigned nop);

  static inline char id = 0;
  WaitStates waits;
  const TargetInstrInfo *info = nullptr;
  const TargetRegisterInfo *registers = nullptr;
  TargetSchedModel model;
  DenseMap<const MachineInstr *, Traits> traits;
};

Traits PadWaitStates::describe(const MachineInstr &instruction) const {
  Traits t{.name = info->getName(instruction.getOpcode())};
  if (instruction.isMetaInstruction() || instruction.isBundle() ||
      instruction.isInlineAsm())
    return {.length = 0};
  if (t.name == "S_NOP")
    t.length += instruction.getOperand(0).getImm();
  if (t.name.starts_with("V_"))
    t.unit = t.name.starts_with("V_MFMA") ? Unit::Matrix : Unit::Vector;
  else if (t.name.starts_with("S_"))
    t.unit = Unit::Scalar;
  else if (t.name.starts_with("DS_"))
    t.unit = Unit::Shared;
  else if (t.startsWithAny({"BUFFER_", "GLOBAL_", "FLAT_", "SCRATCH_"}))
    t.unit = Unit::Memory;

  for (const MachineOperand &operand : instruction.operands()) {
    if (!operand.isReg() || !operand.getReg())
      continue;
    Register reg = operand.getReg();
    StringRef name = registers->getName(reg);
    if (name.starts_with("VGPR") || name.starts_with("AGPR")) {
      if (!operand.isImplicit())
        (operand.isDef() ? t.writes : t.reads).push_back(reg);
    } else if (name.starts_with("SGPR") || name.starts_with("VCC")) {
      (operand.isDef() ? t.scalarWrites : t.scalarReads).push_back(reg);
    } else if (operand.isDef()) {
      t.writesExec |= name.starts_with("EXEC");
      t.writesM0 |= name == "M0";
    }
  }

  if (t.unit == Unit::Matrix) {
    t.passes = model.computeInstrLatency(&instruction);
    // The operands are the result, A, B and the addend.
    if (const MachineOperand &sum = instruction.getOperand(3); sum.isReg()) {
      t.held = {sum.getReg()};
      t.reads.erase(find(reverse(t.reads), sum.getReg()).base() - 1);
    }
  } else if (t.unit == Unit::Memory && instruction.mayStore()) {
    copy_if(t.reads, std::back_inserter(t.held), [&](Register reg) {
      return StringRef(registers->getName(reg)).count('_') > 1;
    });
    // The first is the buffer's descriptor.
    t.hasScalarOffset =
        t.name.starts_with("BUFFER_") && t.scalarReads.size() > 1;
  }
  return t;
}

bool PadWaitStates::overlap(ArrayRef<Register> some,
                            ArrayRef<Register> others) const {
  return any_of(some, [&](Register a) {
    return any_of(others,
                  [&](Register b) { return registers->regsOverlap(a, b); });
  });
}

unsigned PadWaitStates::afterProduct(const Traits &first,
                                     const Traits &second) const {
  bool isProduct = second.unit == Unit::Matrix;
  if (overlap(first.writes, second.reads) ||
      (!isProduct && overlap(first.writes, second.writes)))
    return first.passes + waits.productResult;
  if (!isProduct)
    return overlap(first.held, second.writes) ? first.passes - 1 : 0;
  // LLVM has an opcode for each kind of register, and for sums in place.
  auto stem = [](StringRef name) {
    return name.take_front(
        std::min({name.find("_mac"), name.find("_vgprcd"), name.find("_e64")}));
  };
  bool isChained =
      first.writes == second.held && stem(first.name) == stem(second.name);
  return overlap(first.writes, second.held) && !isChained
             ? first.passes + waits.productSum
             : 0;
}

unsigned PadWaitStates::afterVector(const Traits &first,
                                    const Traits &second) const {
  bool isProduct = second.unit == Unit::Matrix;
  bool crossesLanes = second.isVector() && second.name.contains("_dpp");
  if (first.writesExec && (crossesLanes || isProduct))
    return crossesLanes ? 5 : 4;
  if (overlap(first.scalarWrites, second.scalarReads)) {
    if (second.unit == Unit::Memory)
      return 5;
    if (second.startsWithAny({"V_READLANE", "V_WRITELANE"}))
      return 4;
    if (second.isVector() && waits.forwardsLate)
      return 2;
  }
  if (!second.isVector())
    return 0;
  bool reads =
      overlap(first.writes, second.reads) || overlap(first.writes, second.held);
  if (reads &&
      (isProduct || crossesLanes || second.name.starts_with("V_PERMLANE")))
    return 2;
  if (!waits.forwardsLate)
    return 0;
  if (first.startsWithAny({"V_FMA_MIXLO", "V_FMA_MIXHI"}))
    return reads || overlap(first.writes, second.writes);
  return reads && (second.startsWithAny({"V_READLANE", "V_READFIRSTLANE"}) ||
                   (first.isTranscendental() && !second.isTranscendental()));
}

unsigned PadWaitStates::needed(const Traits &first,
                               const Traits &second) const {
  if (first.unit == Unit::Matrix)
    return afterProduct(first, second);
  if (first.unit == Unit::Vector)
    return afterVector(first, second);
  if (first.writesM0)
    return second.unit == Unit::Memory && second.name.contains("_LDS");
  if (second.isVector() && overlap(first.held, second.writes))
    return first.hasScalarOffset ? waits.storeWithOffset : waits.store;
  return 0;
}

/// The most that any path back from `at` lacks. `passed` wait states lie
/// between there and `second`.
unsigned PadWaitStates::missing(const Traits &second, MachineBasicBlock &block,
                                MachineBasicBlock::reverse_instr_iterator at,
                                unsigned passed, Visits &visits) const {
  unsigned most = 0;
  for (; at != block.instr_rend() && passed < reach; ++at) {
    const Traits &first = traits.at(&*at);
    if (passed < shortReach || first.unit == Unit::Matrix)
      most = std::max(most, std::max(needed(first, second), passed) - passed);
    passed += first.length;
  }
  for (MachineBasicBlock *earlier : block.predecessors()) {
    if (passed >= reach || !visits.insert({earlier, passed}).second)
      continue;
    // What follows the branch that leads here does not run.
    auto last = earlier->instr_rbegin();
    for (MachineInstr &branch : reverse(earlier->terminators()))
      if (branch.isBranch() && branch.getOperand(0).getMBB() == &block)
        last = branch.getReverseIterator();
    most = std::max(most, missing(second, *earlier, last, passed, visits));
  }
  return most;
}

/// XNACK repeats a whole run of accesses of one kind, so none may overwrite a
/// source of any. LLVM looks only five instructions back.
void PadWaitStates::breakClauses(MachineFunction &function, unsigned nop) {
  Unit unit = Unit::Other;
  Registers reads, writes;
  for (MachineBasicBlock &block : function)
    for (MachineInstr &instruction : block.instrs()) {
      Traits access = traits.at(&instruction);
      if (!access.length)
        continue;
      bool isAccess = access.unit == Unit::Memory ||
                      access.startsWithAny({"S_LOAD", "S_BUFFER_LOAD"});
      if (!isAccess || access.unit != unit)
        reads = writes = {};
      unit = access.unit;
      if (!isAccess)
        continue;
      append_range(access.reads, access.scalarReads);
      append_range(access.writes, access.scalarWrites);
      bool followsLoad = !writes.empty();
      append_range(reads, access.reads);
      append_range(writes, access.writes);
      if (!followsLoad || !overlap(writes, reads))
        continue;
      traits[BuildMI(block, instruction, DebugLoc(), info->get(nop))
                 .addImm(0)] = {};
      reads = access.reads;
      writes = access.writes;
    }
}

bool PadWaitStates::runOnMachineFunction(MachineFunction &function) {
  info = function.getSubtarget().getInstrInfo();
  registers = function.getSubtarget().getRegisterInfo();
  model.init(&function.getSubtarget());
  unsigned nop = 0;
  while (info->getName(nop) != "S_NOP")
    ++nop;
  traits.clear();
  for (MachineBasicBlock &block : function)
    for (MachineInstr &instruction : block.instrs())
      traits[&instruction] = describe(instruction);
  if (!function.getTarget().getTargetFeatureString().contains("-xnack"))
    breakClauses(function, nop);

  for (MachineBasicBlock &block : function)
    for (MachineInstr &instruction : block.instrs()) {
      const Traits &second = traits.at(&instruction);
      if (second.unit == Unit::Other || second.unit == Unit::Scalar)
        continue;
      Visits visits;
      unsigned lack =
          missing(second, block, std::next(instruction.getReverseIterator()), 0,
                  visits);
      while (unsigned length = std::min(lack, longestNop)) {
        traits[BuildMI(block, instruction, DebugLoc(), info->get(nop))
                   .addImm(length - 1)] = {.length = length};
        lack -= length;
      }
    }
  return true;
}

} // namespace

Pass *createPadWaitStates(const WaitStates &waits) {
  return new PadWaitStates(waits);
}

} // namespace kernelgen
