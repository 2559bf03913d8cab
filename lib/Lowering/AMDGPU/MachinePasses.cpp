//===- MachinePasses.cpp - Mending LLVM 22's code generator ---------------===//

#include "Allocation.h"
#include "Errata.h"
#include "Hazards.h"
#include "Shadows.h"
#include "WaitStates.h"

#include "kernelgen/Lowering/Passes.h"
#include "kernelgen/Support/Error.h"

#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/MachineInstrBuilder.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/Module.h"
#include "llvm/PassInfo.h"
#include "llvm/PassRegistry.h"

using namespace llvm;

namespace kernelgen {
namespace {

/// When the instruction after a barrier needs other high bits for its register
/// numbers, LLVM 22 hoists s_set_vgpr_msb above the barrier and one instruction
/// further, which then reads the wrong registers (llvm-project#176206). A
/// marker after each barrier stops the hoisting, and emits no code.
class ShieldBarriers : public MachineFunctionPass {
public:
  ShieldBarriers() : MachineFunctionPass(id) {}

  bool runOnMachineFunction(MachineFunction &function) override {
    const TargetInstrInfo &info = *function.getSubtarget().getInstrInfo();
    for (MachineBasicBlock &block : function)
      for (MachineInstr &instruction : make_early_inc_range(block))
        if (info.getName(instruction.getOpcode()).starts_with("S_BARRIER"))
          BuildMI(block, std::next(instruction.getIterator()), DebugLoc(),
                  info.get(TargetOpcode::KILL));
    return true;
  }

private:
  static inline char id = 0;
};

/// The result of v_cvt_scale must not overlap its sources (CDNA5 manual,
/// V_CVT_SCALE_PK8_BF16_FP4), which LLVM 22's register allocator is not told.
class SeparateConversions : public MachineFunctionPass {
public:
  SeparateConversions() : MachineFunctionPass(id) {}

  bool runOnMachineFunction(MachineFunction &function) override {
    const TargetInstrInfo &info = *function.getSubtarget().getInstrInfo();
    for (MachineBasicBlock &block : function)
      for (MachineInstr &instruction : block)
        if (info.getName(instruction.getOpcode()).starts_with("V_CVT_SCALE_PK"))
          instruction.getOperand(0).setIsEarlyClobber();
    return true;
  }

private:
  static inline char id = 0;
};

/// LLVM 22's machine code forgets that a scaled MFMA needs every lane, and
/// would sink one into a branch that only some take.
bool hasScaledMfma(const Module &module) {
  return any_of(module, [](const Function &function) {
    return function.getName().starts_with("llvm.amdgcn.mfma.scale");
  });
}

bool hasLargeSums(const Module &module) {
  return any_of(module, [](const Function &function) {
    return function.hasFnAttribute(largeSumsKey);
  });
}

AnalysisID passNamed(StringRef name) {
  const PassInfo *pass = PassRegistry::getPassRegistry()->getPassInfo(name);
  if (!pass)
    internalError("this LLVM has no pass named ", name.str());
  return pass->getTypeInfo();
}

void avoidErrata(const Errata &errata, TargetPassConfig &config) {
  AnalysisID hazards = passNamed("post-RA-hazard-rec");
  if (errata.unsafeHighHalves)
    config.insertPass(passNamed("detect-dead-lanes"), createLowerHighHalves());
  if (errata.dualIssue == DualIssue::ByParity)
    config.insertPass(passNamed("xray-instrumentation"), createPartByParity());
  // Not the feature -vopd: that also clears the generation that implies it, and
  // LLVM then emits no code at all.
  if (errata.dualIssue == DualIssue::Never)
    config.disablePass(passNamed("gcn-create-vopd"));
  if (errata.loneFirstAccess)
    config.insertPass(hazards, createOpenWithLoneAccess());
  if (errata.unorderedCacheOperations)
    config.insertPass(hazards, createOrderCacheOperations());
  if (errata.productShadow)
    config.insertPass(hazards, createSpaceHazards(errata.productShadow));
  if (errata.waitStates)
    config.insertPass(hazards, createPadWaitStates(*errata.waitStates));
}

} // namespace

void adjustMachinePasses(const Target &target, Aim aim, Module &module,
                         TargetPassConfig &config) {
  const Architecture &arch = target.arch();
  // Sums in a file of their own leave the loop room to spare, but not what
  // follows it, where the usual scheduler tends to fetch them all at once. So
  // the other is tried first, and nothing that the loop needs is given up.
  bool minimises = aim == Aim::FewRegisters;
  if (arch.hasAccumulatorFile && hasLargeSums(module) && !minimises)
    minimises = std::exchange(aim, Aim::Overlap) == Aim::Overlap;
  // It would move a prefetch down to its use, past any branch between them.
  // Short of registers, it is hoisting that goes instead.
  if (aim == Aim::Overlap || hasScaledMfma(module))
    config.disablePass(passNamed("machine-sink"));
  if (aim != Aim::Overlap)
    config.disablePass(passNamed("early-machinelicm"));
  for (Function &function : module) {
    shapeLoopValues(function);
    if (aim == Aim::Overlap && arch.errata.productShadow > 0)
      hideArithmetic(function);
  }
  if (arch.hasAccumulatorFile)
    config.insertPass(passNamed("phi-node-elimination"), createSumInPlace());
  else if (aim == Aim::Overlap && hasLargeSums(module))
    config.insertPass(passNamed("machine-scheduler"), createGatherInBanks());
  if (arch.fp4Widening == Fp4Widening::Octets)
    config.insertPass(passNamed("finalize-isel"), new SeparateConversions);
  if (minimises)
    for (Function &function : module)
      function.addFnAttr("amdgpu-sched-strategy", "iterative-minreg");
  avoidErrata(arch.errata, config);
  constexpr unsigned encodableRegisters = 256;
  if (arch.registersPerWave > encodableRegisters)
    config.insertPass(passNamed("post-RA-hazard-rec"), new ShieldBarriers);
}

} // namespace kernelgen
