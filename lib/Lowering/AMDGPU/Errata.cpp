//===- Errata.cpp - Machine passes that avoid faults of the silicon -------===//
//
// Target.h names each fault. LLVM installs no header of the AMDGPU back end, so
// instructions and registers are known by their names.
//
//===----------------------------------------------------------------------===//

#include "Errata.h"

#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/MachineInstrBuilder.h"
#include "llvm/CodeGen/MachineRegisterInfo.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetRegisterInfo.h"
#include "llvm/IR/InlineAsm.h"

using namespace llvm;

namespace kernelgen {
namespace {

/// The sequence is that of LLVM's later releases (llvm-project#210874,
/// ROCm/rocm-libraries#10776). No kernel starts with anything in s[64:65].
class OpenWithLoneAccess : public MachineFunctionPass {
public:
  OpenWithLoneAccess() : MachineFunctionPass(id) {}

  bool runOnMachineFunction(MachineFunction &function) override {
    const TargetInstrInfo &info = *function.getSubtarget().getInstrInfo();
    MachineBasicBlock &entry = function.front();
    // The mode that LLVM sets governs every memory instruction.
    auto start = find_if(entry, [&](const MachineInstr &instruction) {
      return !instruction.isMetaInstruction() &&
             !info.getName(instruction.getOpcode()).starts_with("S_SETREG");
    });
    BuildMI(entry, start, DebugLoc(), info.get(TargetOpcode::INLINEASM))
        .addExternalSymbol("s_mov_b64 s[64:65], 0\n\tv_nop\n\t"
                           "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE")
        .addImm(InlineAsm::Extra_HasSideEffects);
    return true;
  }

private:
  static inline char id = 0;
};

class OrderCacheOperations : public MachineFunctionPass {
public:
  OrderCacheOperations() : MachineFunctionPass(id) {}

  bool runOnMachineFunction(MachineFunction &function) override {
    const TargetInstrInfo &info = *function.getSubtarget().getInstrInfo();
    for (MachineBasicBlock &block : function)
      for (MachineInstr &instruction : make_early_inc_range(block)) {
        auto wait = [&](MachineBasicBlock::iterator at, const char *text) {
          BuildMI(block, at, DebugLoc(), info.get(TargetOpcode::INLINEASM))
              .addExternalSymbol(text)
              .addImm(InlineAsm::Extra_HasSideEffects);
        };
        StringRef name = info.getName(instruction.getOpcode());
        MachineBasicBlock::iterator at = instruction;
        if (name == "GLOBAL_WB")
          wait(at, "s_wait_loadcnt 0\n\ts_wait_storecnt 0");
        if (name == "GLOBAL_INV")
          wait(std::next(at), "s_wait_loadcnt 0");
      }
    return true;
  }

private:
  static inline char id = 0;
};

/// Only one such form is known to fail, but its cause is not public, so none is
/// kept. The source becomes a copy with that half in front.
class LowerHighHalves : public MachineFunctionPass {
public:
  LowerHighHalves() : MachineFunctionPass(id) {}

  bool runOnMachineFunction(MachineFunction &function) override {
    info = function.getSubtarget().getInstrInfo();
    registers = function.getSubtarget().getRegisterInfo();
    for (MachineBasicBlock &block : function) {
      copies.clear();
      for (MachineInstr &instruction : block) {
        StringRef name = info->getName(instruction.getOpcode());
        if (!is_contained({"V_PK_ADD_F32", "V_PK_MUL_F32", "V_PK_FMA_F32"},
                          name))
          continue;
        // The result is followed by each source's modifiers and the source.
        for (unsigned i = 0; i < (name.contains("FMA") ? 3 : 2); ++i)
          mend(instruction.getOperand(2 * i + 1),
               instruction.getOperand(2 * i + 2));
      }
    }
    return true;
  }

private:
  static constexpr int64_t lowTakesHigh = 4, highTakesHigh = 8;

  unsigned subRegister(StringRef name) const {
    unsigned index = 1;
    while (registers->getSubRegIndexName(index) != name)
      ++index;
    return index;
  }

  void mend(MachineOperand &modifiers, MachineOperand &source) {
    if (!(modifiers.getImm() & lowTakesHigh) || !source.isReg())
      return;
    bool swaps = !(modifiers.getImm() & highTakesHigh);
    Register &copy = copies[{source.getReg(), source.getSubReg(), swaps}];
    if (!copy) {
      MachineInstr &user = *source.getParent();
      MachineRegisterInfo &virtuals = user.getMF()->getRegInfo();
      copy = virtuals.cloneVirtualRegister(user.getOperand(0).getReg());
      virtuals.clearKillFlags(source.getReg());
      unsigned low = subRegister("sub0"), high = subRegister("sub1");
      auto pair = BuildMI(*user.getParent(), user, DebugLoc(),
                          info->get(TargetOpcode::REG_SEQUENCE), copy);
      auto add = [&](unsigned from, unsigned to) {
        pair.addReg(source.getReg(), 0,
                    registers->composeSubRegIndices(source.getSubReg(), from))
            .addImm(to);
      };
      add(high, low);
      if (swaps)
        add(low, high);
    }
    source.setReg(copy);
    source.setSubReg(0);
    source.setIsKill(false);
    modifiers.setImm(modifiers.getImm() ^ lowTakesHigh ^ highTakesHigh);
  }

  static inline char id = 0;
  const TargetInstrInfo *info = nullptr;
  const TargetRegisterInfo *registers = nullptr;
  DenseMap<std::tuple<Register, unsigned, unsigned>, Register> copies;
};

/// LLVM pairs only direct neighbours, so a marker that emits no code parts two.
class PartByParity : public MachineFunctionPass {
public:
  PartByParity() : MachineFunctionPass(id) {}

  bool runOnMachineFunction(MachineFunction &function) override {
    const TargetInstrInfo &info = *function.getSubtarget().getInstrInfo();
    registers = function.getSubtarget().getRegisterInfo();
    for (MachineBasicBlock &block : function) {
      Parities before;
      for (MachineInstr &instruction : block) {
        StringRef name = info.getName(instruction.getOpcode());
        Parities ours;
        if (name.starts_with("V_"))
          ours = {parityOf(instruction, 1), parityOf(instruction, 2)};
        if (clash(before, ours)) {
          if (ours[0] && ours[1] && !clash(before, {ours[1], ours[0]}) &&
              name.ends_with("_e32") && instruction.isCommutable() &&
              info.commuteInstruction(instruction))
            std::swap(ours[0], ours[1]);
          else
            BuildMI(block, instruction, DebugLoc(),
                    info.get(TargetOpcode::KILL));
        }
        before = ours;
      }
    }
    return true;
  }

private:
  /// Of the first two sources, where they are vector registers.
  using Parities = std::array<std::optional<unsigned>, 2>;

  static bool clash(const Parities &a, const Parities &b) {
    return (a[0] && a[0] == b[0]) || (a[1] && a[1] == b[1]);
  }

  std::optional<unsigned> parityOf(const MachineInstr &instruction,
                                   unsigned index) const {
    if (index >= instruction.getNumExplicitOperands())
      return std::nullopt;
    const MachineOperand &source = instruction.getOperand(index);
    if (!source.isReg() ||
        !StringRef(registers->getName(source.getReg())).starts_with("VGPR"))
      return std::nullopt;
    return registers->getEncodingValue(source.getReg()) % 2;
  }

  static inline char id = 0;
  const TargetRegisterInfo *registers = nullptr;
};

} // namespace

Pass *createOpenWithLoneAccess() { return new OpenWithLoneAccess; }
Pass *createOrderCacheOperations() { return new OrderCacheOperations; }
Pass *createLowerHighHalves() { return new LowerHighHalves; }
Pass *createPartByParity() { return new PartByParity; }

} // namespace kernelgen
