//===- WaitStateHazards.cpp - The wait states that CDNA needs -------------===//
//
// The figures are from the manuals' tables of required wait states, as LLVM's
// GCNHazardRecognizer corrects them. LLVM 22 knows most, but its search can
// miss the shortest path to an instruction, so all are checked.
//
//===----------------------------------------------------------------------===//

#include "HazardChecker.h"

namespace kernelgen {
namespace {

using llvm::ArrayRef;
using Instruction = ParsedInstruction;

Gap gapIf(bool condition, unsigned size, std::string_view rule) {
  return condition ? Gap{size, rule} : Gap();
}

Gap widest(std::initializer_list<Gap> gaps) {
  return std::ranges::max(gaps, {}, &Gap::size);
}

bool touches(const Instruction &instruction, ArrayRef<Operand> registers) {
  return overlap(instruction.reads, registers) ||
         (instruction.isValu() && overlap(instruction.writes, registers));
}

bool isDpp(const Instruction &instruction) {
  return instruction.name.ends_with("_dpp");
}

bool readsOneLane(const Instruction &instruction) {
  return startsWithAny(instruction.name, {"v_readlane", "v_readfirstlane"});
}

/// The data of a store of more than two dwords. No address is as wide.
const Operand *wideData(const Instruction &instruction) {
  const Operand *data = llvm::find_if(instruction.reads, [](Operand operand) {
    return operand.isVector() && operand.count > 2;
  });
  return data == instruction.reads.end() ? nullptr : data;
}

/// Leaves part of its destination as it was.
bool writesPart(const Instruction &instruction) {
  if (instruction.name.ends_with("_sdwa"))
    return instruction.text.contains("dst_sel:") &&
           !instruction.text.contains("dst_sel:DWORD");
  if (instruction.name.starts_with("v_fma_mix"))
    return !instruction.name.starts_with("v_fma_mix_");
  return !startsWithAny(instruction.name, {"v_pk_", "v_dot"}) &&
         instruction.modifier("op_sel").ends_with('1');
}

/// Sources without the last, if that is a lane mask, which is forwarded.
ArrayRef<Operand> dataSources(const Instruction &instruction) {
  bool takesMask =
      startsWithAny(instruction.name, {"v_cndmask", "v_addc", "v_subb"});
  return ArrayRef(instruction.reads).drop_back(takesMask);
}

/// An MFMA's C. A sparse one adds to D, and lists an index in C's place.
size_t addendIndex(const Instruction &mfma) {
  return mfma.name.starts_with("v_smfmac") ? 3 : 2;
}

/// f8f6f4 has an opcode for each width of A and of B.
bool isSameOpcode(const Instruction &first, const Instruction &second) {
  return first.name == second.name &&
         std::ranges::equal(first.sources(0, 2), second.sources(0, 2), {},
                            &Operand::count, &Operand::count);
}

/// Empty unless the instruction reads or writes one.
llvm::StringRef hardwareRegisterOf(const Instruction &instruction) {
  return instruction.text.split("hwreg(").second.take_until(
      [](char c) { return c == ',' || c == ')'; });
}

class WaitStates {
public:
  explicit WaitStates(const HazardChecker &checker)
      : isCdna3(checker.applies(Cdna3WaitStates)),
        isCdna4(checker.applies(Cdna4WaitStates)),
        sgprOffsetStores(checker.applies(SgprOffsetStores)) {}

  unsigned widestGap(const Instruction &first) const {
    if (first.kind == Instruction::Matrix)
      return first.name.ends_with("f64") ? 0 : untilResult(first);
    if (first.kind == Instruction::Memory)
      return wideData(first) ? 2 : 0;
    if (first.name.starts_with("s_setreg"))
      return 2;
    if (!first.isValu())
      return first.kind == Instruction::Scalar && overlap(first.writes, m0);
    if (!llvm::all_of(first.writes, std::mem_fn(&Operand::isVector)))
      return 5;
    return first.name.starts_with("v_dot") ? 3 : 2;
  }

  Gap gap(const Instruction &first, const Instruction &second) const {
    if (first.kind == Instruction::Matrix)
      return afterMfma(first, second);
    if (first.kind == Instruction::Memory)
      return afterStore(first, second);
    if (first.name.starts_with("s_setreg"))
      return gapIf(hardwareRegisterOf(first) == hardwareRegisterOf(second), 2,
                   "setreg");
    if (!first.isValu())
      return gapIf(startsWithAny(second.name, {"s_sendmsg", "s_movrel"}) ||
                       second.name.contains("addtid") ||
                       (second.kind == Instruction::Memory &&
                        second.text.contains("lds")),
                   1, "m0");
    Gap gap;
    for (Operand written : first.writes)
      gap = widest({gap, written.isVector()
                             ? afterVectorWrite(first, written, second)
                             : afterScalarWrite(written, second)});
    return gap;
  }

private:
  Gap afterStore(const Instruction &store, const Instruction &second) const {
    bool hasSgprOffset = store.name.contains("buffer_") &&
                         store.reads.back().file == Operand::Scalar;
    return gapIf(second.isValu() && overlap(*wideData(store), second.writes),
                 hasSgprOffset ? sgprOffsetStores : 1 + isCdna3, "wide-store");
  }

  Gap afterScalarWrite(Operand written, const Instruction &second) const {
    constexpr std::string_view rule = "valu-sgpr";
    if (!second.isValu())
      return gapIf(second.kind == Instruction::Memory &&
                       overlap(written, second.reads),
                   5, rule);
    bool picksLane = startsWithAny(second.name, {"v_readlane", "v_writelane"});
    bool needsExec = second.kind == Instruction::Matrix ||
                     second.name.starts_with("v_permlane") ||
                     (isCdna3 && (picksLane || readsOneLane(second)));
    return widest(
        {gapIf(written.overlaps(exec) && isDpp(second), 5, rule),
         gapIf(written.overlaps(exec) && needsExec, 4, rule),
         gapIf(picksLane && overlap(written, second.sources(1)), 4, rule),
         gapIf(written.overlaps(vcc) && second.name.starts_with("v_div_fmas"),
               4, rule),
         gapIf(isCdna3 && overlap(written, dataSources(second)), 2, rule)});
  }

  Gap afterVectorWrite(const Instruction &first, Operand written,
                       const Instruction &second) const {
    if (!touches(second, written))
      return {};
    if (first.name.starts_with("v_dot"))
      return gapIf(first.name != second.name ||
                       overlap(written, second.sources(0, 2)),
                   3, "dot-result");
    if (!second.isValu())
      return {};
    constexpr std::string_view rule = "valu-vgpr";
    bool isRead = overlap(written, second.reads);
    bool lacksForwarding = second.kind == Instruction::Matrix ||
                           isDpp(second) ||
                           second.name.starts_with("v_permlane");
    return widest(
        {gapIf(isRead && lacksForwarding, 2, rule),
         gapIf(isCdna3 && isRead && readsOneLane(second), 1, rule),
         gapIf(isCdna3 && isRead && first.kind == Instruction::Transcendental &&
                   second.kind != Instruction::Transcendental,
               1, "transcendental"),
         gapIf(isCdna3 && writesPart(first), 1, "partial-write")});
  }

  /// From CDNA3 on, an MFMA of f32 inputs runs outside the XDL unit.
  bool isXdl(const Instruction &mfma) const {
    return !isCdna3 ||
           !(mfma.name.ends_with("_f32") || mfma.name.ends_with("_f64"));
  }

  /// A pass is four cycles.
  unsigned passes(const Instruction &mfma) const {
    if (mfma.name.contains("_4x4x"))
      return 2;
    bool isSlow = !isCdna3 || !isXdl(mfma) || mfma.name.contains("b_");
    // The formats 0, which is not printed, and 1 have eight bits.
    if (mfma.name.ends_with("f8f6f4"))
      isSlow = mfma.modifier("cbsz") < "2" || mfma.modifier("blgp") < "2";
    return (mfma.name.contains("_32x32x") ? 8 : 4) << isSlow;
  }

  unsigned untilResult(const Instruction &mfma) const {
    unsigned count = passes(mfma);
    return isXdl(mfma) ? count + 3 + (isCdna4 && count > 2) : count + 2;
  }

  /// Until `second` may take some of the result of `first` as its C.
  unsigned untilAddend(const Instruction &first,
                       const Instruction &second) const {
    unsigned count = passes(first);
    if (first.writes[0] == second.reads[addendIndex(second)] &&
        (!isCdna3 || isSameOpcode(first, second)))
      return isCdna3 && count == 2 ? 2 : 0;
    if (!isXdl(first))
      return isXdl(second) ? 0 : count;
    return count + isCdna3 + (isCdna4 && (count > 2 || isXdl(second)));
  }

  Gap afterMfma(const Instruction &first, const Instruction &second) const {
    constexpr std::string_view rule = "mfma-result";
    Operand result = first.writes[0];
    if (second.kind == Instruction::Matrix) {
      size_t addend = addendIndex(second);
      if (overlap(result, second.sources(0, addend)) ||
          overlap(result, second.sources(addend + 1, 2)))
        return {untilResult(first), rule};
      if (overlap(result, second.sources(addend)))
        return {untilAddend(first, second), "mfma-chain"};
      return {};
    }
    if (touches(second, result))
      return {untilResult(first), rule};
    if (second.isValu() &&
        overlap(first.sources(addendIndex(first)), second.writes) &&
        isXdl(first))
      return {passes(first) - 1, "mfma-addend"};
    return {};
  }

  bool isCdna3, isCdna4, sgprOffsetStores;
};

} // namespace

/// Accesses of one kind in a row are repeated together after a page fault.
void checkClauses(HazardChecker &checker) {
  if (!checker.applies(Cdna2WaitStates))
    return;
  auto isScalarLoad = [](const Instruction &instruction) {
    return startsWithAny(instruction.name, {"s_load", "s_buffer_load"});
  };
  std::span code = checker.instructions();
  llvm::SmallVector<Operand> reads, writes;
  for (auto [at, access] : llvm::enumerate(code)) {
    bool isAccess = access.kind == Instruction::Memory || isScalarLoad(access);
    if (!isAccess || (at && code[at - 1].kind != access.kind)) {
      reads.clear();
      writes.clear();
    }
    if (!isAccess)
      continue;
    bool followsLoad = !writes.empty();
    llvm::append_range(reads, access.reads);
    llvm::append_range(writes, access.writes);
    if (followsLoad && overlap(writes, reads)) {
      checker.report(at, "clause",
                     "ends a run of accesses that overwrite their own sources, "
                     "and that XNACK may repeat; put an s_nop before it");
      reads.assign(access.reads);
      writes.assign(access.writes);
    }
  }
}

void checkWaitStates(HazardChecker &checker) {
  if (!checker.applies(Cdna2WaitStates))
    return;
  WaitStates rules(checker);
  checker.check({.unit = "wait states",
                 .length =
                     [](const Instruction &between) {
                       return between.name == "s_nop"
                                  ? between.immediate() % 16 + 1
                                  : 1;
                     },
                 .widestGap = std::bind_front(&WaitStates::widestGap, rules),
                 .gap = std::bind_front(&WaitStates::gap, rules)});
}

} // namespace kernelgen
