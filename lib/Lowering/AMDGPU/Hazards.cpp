//===- Hazards.cpp - Spacing that LLVM 22 leaves out ----------------------===//
//
// On gfx1250 products and transcendentals run beside the vector instructions
// that follow them, and nothing stalls one that touches their registers (CDNA5
// manual, 5.7.2 and 7.12.1). LLVM 22 spaces only some such pairs. This pass
// runs after LLVM's, and looks back along every path for the rest.
//
//===----------------------------------------------------------------------===//

#include "Hazards.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/MachineInstrBuilder.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"

using namespace llvm;

namespace kernelgen {
namespace {

enum class Unit { None, Plain, Transcendental, Matrix };

class SpaceHazards : public MachineFunctionPass {
public:
  explicit SpaceHazards(unsigned productShadow)
      : MachineFunctionPass(id), productShadow(productShadow) {}

  bool runOnMachineFunction(MachineFunction &function) override {
    info = function.getSubtarget().getInstrInfo();
    registers = function.getSubtarget().getRegisterInfo();
    unsigned nop = 0;
    while (info->getName(nop) != "V_NOP_e32")
      ++nop;
    for (MachineBasicBlock &block : function)
      for (MachineInstr &instruction : block.instrs()) {
        if (unitOf(instruction) == Unit::None)
          continue;
        Visits visits;
        auto before = std::next(instruction.getReverseIterator());
        for (unsigned n = missing(instruction, block, before, 0, visits); n;
             --n)
          BuildMI(block, instruction, DebugLoc(), info->get(nop));
      }
    return true;
  }

private:
  using Visits = SmallDenseSet<std::pair<const MachineBasicBlock *, unsigned>>;

  /// LLVM installs no header of the AMDGPU back end, so names must do.
  Unit unitOf(const MachineInstr &instruction) const {
    StringRef name = info->getName(instruction.getOpcode());
    if (!name.consume_front("V_"))
      return Unit::None;
    StringRef stem = name.split('_').first;
    if (stem == "WMMA")
      return Unit::Matrix;
    bool isSlow = is_contained(
        {"EXP", "LOG", "RCP", "RSQ", "SQRT", "SIN", "COS", "TANH"}, stem);
    return isSlow ? Unit::Transcendental : Unit::Plain;
  }

  SmallVector<Register> vgprsOf(const MachineInstr &instruction,
                                bool written) const {
    SmallVector<Register> found;
    for (const MachineOperand &operand : instruction.explicit_operands())
      if (operand.isReg() && operand.isDef() == written &&
          StringRef(registers->getName(operand.getReg())).starts_with("VGPR"))
        found.push_back(operand.getReg());
    return found;
  }

  bool overlap(ArrayRef<Register> some, ArrayRef<Register> others) const {
    return any_of(some, [&](Register a) {
      return any_of(others,
                    [&](Register b) { return registers->regsOverlap(a, b); });
    });
  }

  /// How many vector instructions must come between the two.
  unsigned spacing(const MachineInstr &first,
                   const MachineInstr &second) const {
    Unit slow = unitOf(first), next = unitOf(second);
    if (slow == Unit::Plain || (slow == Unit::Transcendental && next == slow))
      return 0;
    unsigned shadow = info->getName(first.getOpcode()).contains("IU8")
                          ? 2 * productShadow
                          : productShadow;
    SmallVector<Register> results = vgprsOf(first, true);
    SmallVector<Register> reads = vgprsOf(second, false);
    // The matrix unit forwards a result only as the next accumulator.
    if (slow == next)
      return overlap(results, ArrayRef(reads).take_front(2)) ? shadow + 1 : 0;
    SmallVector<Register> writes = vgprsOf(second, true);
    // A 16-bit transcendental rewrites the other half of its register late.
    if (slow == Unit::Transcendental && overlap(results, writes) &&
        info->getName(first.getOpcode()).contains("F16"))
      return 4;
    if (overlap(results, reads) || overlap(results, writes) ||
        overlap(vgprsOf(first, false), writes))
      return slow == Unit::Matrix ? shadow : 1;
    return 0;
  }

  /// The most that any path back from `at` lacks. `between` vector instructions
  /// lie between there and `second`.
  unsigned missing(const MachineInstr &second, MachineBasicBlock &block,
                   MachineBasicBlock::reverse_instr_iterator at,
                   unsigned between, Visits &visits) const {
    unsigned most = 0;
    for (; at != block.instr_rend() && between <= 2 * productShadow; ++at)
      if (unitOf(*at) != Unit::None) {
        most =
            std::max(most, std::max(spacing(*at, second), between) - between);
        ++between;
      }
    for (MachineBasicBlock *earlier : block.predecessors())
      if (between <= 2 * productShadow &&
          visits.insert({earlier, between}).second)
        most = std::max(most, missing(second, *earlier, earlier->instr_rbegin(),
                                      between, visits));
    return most;
  }

  static inline char id = 0;
  unsigned productShadow;
  const TargetInstrInfo *info = nullptr;
  const TargetRegisterInfo *registers = nullptr;
};

} // namespace

Pass *createSpaceHazards(unsigned productShadow) {
  return new SpaceHazards(productShadow);
}

} // namespace kernelgen
