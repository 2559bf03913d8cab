//===- HazardChecker.cpp - Tries rules on every path of a kernel ----------===//

#include "HazardChecker.h"

#include "llvm/ADT/DenseSet.h"

namespace kernelgen {
namespace {

/// The operand of the latest s_set_vgpr_msb at each instruction. Paths agree on
/// it. Code that only a computed jump reaches takes it from the code above.
std::vector<unsigned> findVgprBanks(std::span<const DecodedInstruction> code,
                                    std::span<const Successors> successors) {
  constexpr unsigned unknown = UINT_MAX;
  std::vector<unsigned> banks(code.size(), unknown);
  for (size_t start = 0; start < code.size(); ++start) {
    if (banks[start] != unknown)
      continue;
    banks[start] = start ? banks[start - 1] : 0;
    for (std::vector work{start}; !work.empty();) {
      size_t at = work.back();
      work.pop_back();
      unsigned after = code[at].text.starts_with("s_set_vgpr_msb")
                           ? ParsedInstruction(code[at].text).immediate()
                           : banks[at];
      for (size_t to : {successors[at].next, successors[at].target})
        if (to != noInstruction && banks[to] == unknown) {
          banks[to] = after;
          work.push_back(to);
        }
    }
  }
  return banks;
}

} // namespace

HazardChecker::HazardChecker(const Processor &processor,
                             std::span<const DecodedInstruction> code)
    : processor(processor), code(code) {
  successors.reserve(code.size());
  for (size_t at = 0; at < code.size(); ++at)
    successors.push_back(successorsOf(code, at));
  parsed.reserve(code.size());
  for (auto [instruction, banks] :
       llvm::zip(code, findVgprBanks(code, successors)))
    parsed.emplace_back(instruction.text, banks);
}

void HazardChecker::check(const Spacing &spacing) {
  /// The shortest way to an instruction that the search from `origin` knows.
  struct Visit {
    size_t origin = noInstruction;
    unsigned distance = 0;
  };
  std::vector<Visit> visits(code.size());
  std::vector<std::pair<size_t, unsigned>> work;
  for (size_t first = 0; first < code.size(); ++first) {
    unsigned widest = spacing.widestGap(parsed[first]);
    if (widest)
      work.emplace_back(first, 0);
    while (!work.empty()) {
      auto [from, distance] = work.back();
      work.pop_back();
      for (size_t at : {successors[from].next, successors[from].target}) {
        if (at == noInstruction ||
            (visits[at].origin == first && visits[at].distance <= distance))
          continue;
        visits[at] = {first, distance};
        if (Gap gap = spacing.gap(parsed[first], parsed[at]);
            distance < gap.size)
          report(at, gap.rule, "comes too soon after ", describe(first),
                 ": they need ", gap.size, ' ', spacing.unit,
                 " between them, and have ", distance);
        if (unsigned after = distance + spacing.length(parsed[at]);
            after < widest)
          work.emplace_back(at, after);
      }
    }
  }
}

void HazardChecker::follow(llvm::ArrayRef<size_t> origins, Step step) const {
  llvm::SmallDenseSet<std::pair<size_t, unsigned>, 32> seen;
  llvm::SmallVector<std::pair<size_t, unsigned>> work;
  for (size_t origin : origins)
    for (work.emplace_back(origin, 0); !work.empty();) {
      auto [from, state] = work.pop_back_val();
      for (size_t at : {successors[from].next, successors[from].target})
        if (at != noInstruction && seen.insert({at, state}).second)
          if (std::optional<unsigned> next = step(origin, at, state))
            work.emplace_back(at, *next);
    }
}

std::vector<std::string> HazardChecker::sentences() const {
  auto all = llvm::make_second_range(found);
  return {all.begin(), all.end()};
}

std::string HazardChecker::describe(size_t at) const {
  return strCat('`', code[at].text, "` at 0x", std::hex, code[at].address);
}

} // namespace kernelgen
