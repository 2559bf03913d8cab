//===- Redundancy.cpp - Shows that a wait is needless ---------------------===//

#include "Redundancy.h"

#include <algorithm>
#include <regex>
#include <set>

namespace kernelgen {
namespace {

using Registers = std::set<std::pair<char, int>>;

/// The registers that some text names, as letter and number. VGPRs 256 apart
/// look alike, which can only make two sets overlap.
Registers registersIn(const std::string &text) {
  static const std::regex name(R"(\b([vs])\[?(\d+)(?::(\d+))?|exec|cmpx)");
  Registers registers;
  for (std::sregex_iterator at(text.begin(), text.end(), name), end; at != end;
       ++at) {
    const std::smatch &match = *at;
    if (!match[1].matched) {
      registers.emplace('e', 0);
      continue;
    }
    for (int i = std::stoi(match[2]);
         i <= std::stoi(match[match[3].matched ? 3 : 2]); ++i)
      registers.emplace(*match[1].first, i % 256);
  }
  return registers;
}

bool matches(const std::string &text, const char *pattern) {
  static std::map<std::string, std::regex> compiled;
  return std::regex_search(
      text, compiled.try_emplace(pattern, pattern).first->second);
}

/// s_wait_xcnt keeps the sources of memory instructions from being overwritten.
bool guardsNoRegister(std::span<const DecodedInstruction> code, size_t at) {
  const std::string drains = "^s_(c?branch|barrier|getreg|endpgm|wait_xcnt 0x0";
  Registers sources = {{'e', 0}};
  bool hasOnlyLoads = true;
  for (size_t i = at; i > 0; --i) {
    const std::string &text = code[i - 1].text;
    if (matches(text, (drains + ")").c_str()))
      break;
    if (!matches(text, "^(global_|buffer_|scratch_|s_load)"))
      continue;
    bool isLoad = matches(text, "_load_");
    hasOnlyLoads &= isLoad;
    sources.merge(registersIn(isLoad ? text.substr(text.find(',')) : text));
  }
  const std::string ends = drains + (hasOnlyLoads ? "|wait_loadcnt 0x0)" : ")");
  for (size_t i = at + 1; !matches(code[i].text, ends.c_str()); ++i) {
    const std::string &text = code[i].text;
    if (matches(text, "^(s_cmp|tensor_)|_store"))
      continue;
    // What an instruction writes comes first, or second if it is a carry.
    size_t end = text.find(
        ',', matches(text, "^v_.*(_co_|div_scale)") ? text.find(',') + 1 : 0);
    std::string written = text.substr(0, end);
    if (size_t half = text.find("::"); half != std::string::npos)
      written += text.substr(half, text.find(',', half) - half);
    for (std::pair<char, int> name : registersIn(written))
      if (sources.contains(name))
        return false;
  }
  return true;
}

/// A scalar load waits by itself for the addresses of vector accesses, as
/// LLVM's SIInsertWaitcnts says.
bool isImpliedByScalarLoad(std::span<const DecodedInstruction> code,
                           size_t at) {
  if (!matches(code[at + 1].text, "^s_load"))
    return false;
  while (at > 0 && !matches(code[at].text, "^(global_|buffer_|s_load)"))
    --at;
  return matches(code[at].text, "^(global_|buffer_)");
}

size_t targetOf(std::span<const DecodedInstruction> code, size_t branch) {
  return std::ranges::find(code, code[branch].branchTarget,
                           &DecodedInstruction::address) -
         code.begin();
}

/// The registers that loads may still be filling when wait `at` is reached:
/// those of each load from which some path leads there, past no full wait like
/// it.
Registers mayBeLoading(std::span<const DecodedInstruction> code, size_t at) {
  const std::string &wait = code[at].text;
  bool isFull = matches(wait, R"(^\w+( \w+\(0\)| 0x0)+$)");
  bool countsVector = matches(wait, "vmcnt|loadcnt");
  bool countsOthers = matches(wait, "kmcnt|dscnt");
  std::multimap<size_t, size_t> branchesTo;
  for (size_t i = 0; i < code.size(); ++i)
    if (code[i].branchTarget)
      branchesTo.emplace(targetOf(code, i), i);

  Registers loading;
  std::set<size_t> seen;
  for (std::vector work{at}; !work.empty();) {
    size_t i = work.back();
    work.pop_back();
    const std::string &text = code[i].text;
    if (!seen.insert(i).second || (i != at && isFull && text.starts_with(wait)))
      continue;
    if (matches(text, "^(ds_(?!write|store)|s_load)")
            ? countsOthers
            : countsVector && matches(text, "^\\w+_(load|atomic)") &&
                  !matches(text, "[ _]lds"))
      loading.merge(registersIn(text.substr(0, text.find(','))));
    if (i > 0 && !matches(code[i - 1].text, "^s_(branch|endpgm)"))
      work.push_back(i - 1);
    for (auto [from, end] = branchesTo.equal_range(i); from != end; ++from)
      work.push_back(from->second);
  }
  return loading;
}

/// Whether the same wait comes again, on a path with no choice in it, before
/// any memory instruction, barrier, or use of a register that is being loaded.
bool isRepeatedInTime(std::span<const DecodedInstruction> code, size_t at) {
  Registers loaded = mayBeLoading(code, at);
  for (size_t i = at + 1; !code[i].text.starts_with(code[at].text);) {
    if (!matches(code[i].text, "^(v_|s_(?!cbranch|barrier|endpgm|load))"))
      return false;
    for (std::pair<char, int> name : registersIn(code[i].text))
      if (loaded.contains(name))
        return false;
    i = code[i].branchTarget ? targetOf(code, i) : i + 1;
  }
  return true;
}

/// We await loads into LDS before a barrier. LLVM, which also counts paths that
/// no call takes, may await them again between it and a read of LDS.
bool guardsOnlyLds(std::span<const DecodedInstruction> code, size_t at) {
  if (!matches(code[at].text, R"(^s_waitcnt vmcnt\([1-9]\d*\)$)") ||
      code[at - 1].mnemonic() != "s_barrier" ||
      !matches(code[at + 1].text, "^ds_read"))
    return false;
  Registers loading = mayBeLoading(code, at);
  return std::ranges::none_of(registersIn(code[at + 1].text), [&](auto name) {
    return loading.contains(name);
  });
}

/// CDNA counts stores with loads. A wait that lets all loads since the last
/// store go on is for an earlier load, whose own wait a wave with no lanes
/// would skip.
bool awaitsOnlyStores(std::span<const DecodedInstruction> code, size_t at) {
  size_t loads = 0;
  for (size_t i = at; i > 0 && !matches(code[i].text, "^(global|buffer)_store");
       --i)
    loads += matches(code[i].text, "^(global|buffer)_load");
  return loads &&
         code[at].text == "s_waitcnt vmcnt(" + std::to_string(loads) + ")";
}

} // namespace

std::string redundancyOf(std::span<const DecodedInstruction> code,
                         std::span<const InstructionStatistics> counts,
                         size_t at) {
  if (!counts[at].instructions || !code[at].text.starts_with("s_wait"))
    return {};
  if (!counts[at].operationsAwaited)
    return "nothing that it covers is ever in flight";
  if (code[at].text.starts_with("s_wait_xcnt")) {
    if (guardsNoRegister(code, at))
      return "no register that it guards is overwritten";
    return isImpliedByScalarLoad(code, at) ? "the next load implies it" : "";
  }
  if (guardsOnlyLds(code, at))
    return "loads into LDS were awaited before the barrier";
  if (awaitsOnlyStores(code, at))
    return "only stores are ever in flight before it";
  return isRepeatedInTime(code, at)
             ? "the same wait follows before anything needs it"
             : "";
}

} // namespace kernelgen
