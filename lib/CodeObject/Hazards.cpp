//===- Hazards.cpp - Rules that hardware leaves to the program ------------===//

#include "kernelgen/CodeObject/Hazards.h"

#include "HazardChecker.h"

namespace kernelgen {
namespace {

using Code = std::span<const DecodedInstruction>;

/// What LLVM's SIInsertWaitcnts puts first in a gfx1250 kernel. No launch sets
/// these SGPRs, and the prefetch cannot fault.
constexpr std::string_view entrySequence[] = {
    "s_mov_b64 s[64:65], 0", "v_nop",
    "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE"};

std::string describeEntrySequence() {
  return strCat('`', entrySequence[0], "`, `", entrySequence[1], "` and `",
                entrySequence[2], '`');
}

/// The first vector access, if the kernel's entry is sound: that access is
/// outside a clause, the first VALU instruction is v_nop, and no branch comes
/// before either.
std::optional<size_t> findEntryAccess(Code code) {
  bool hasNop = false;
  std::optional<size_t> access;
  for (size_t at = 0; at < code.size() && !(hasNop && access); ++at) {
    ParsedInstruction instruction(code[at].text);
    if (instruction.name == "v_nop")
      hasNop = true;
    else if (instruction.kind == ParsedInstruction::Memory)
      access = access.value_or(at);
    else if ((instruction.isValu() && !hasNop) ||
             (instruction.name == "s_clause" && !access) ||
             instruction.name.contains("branch"))
      break;
  }
  return hasNop ? access : std::nullopt;
}

} // namespace

std::vector<std::string> findHazards(const CodeObject &object, Code code) {
  HazardChecker checker(processorNamed(object.arch), code);
  if (checker.applies(Entry) && !code.empty() && !findEntryAccess(code))
    checker.report(0, "entry", "starts the kernel, which must begin with ",
                   describeEntrySequence());
  checkWaitStates(checker);
  if (object.allowsXnack)
    checkClauses(checker);
  checkIssueOrder(checker);
  checkMissingWaits(checker);
  checkOperands(checker);
  return checker.sentences();
}

std::optional<std::string> findOldEntry(std::string_view arch, Code code) {
  if (!(processorNamed(arch).hazards & Entry))
    return std::nullopt;
  std::optional<size_t> access = findEntryAccess(code);
  if (!access || !std::ranges::search(code.first(*access + 1), entrySequence,
                                      {}, &DecodedInstruction::text)
                      .empty())
    return std::nullopt;
  return strCat('`', code[*access].text, "` is an older entry sequence, which ",
                code[*access].mnemonic() == "global_wb"
                    ? "gives right results but waits for a write-back at each "
                      "launch"
                    : "AMD has replaced",
                "; the current one is ", describeEntrySequence(),
                " [old-entry]");
}

} // namespace kernelgen
