//===- Hazards.cpp - Rules that hardware leaves to the program ------------===//
//
// Sections 5.7.2 and 7.12.1 of the CDNA5 manual give the spacing of vector
// instructions. The entry sequence and the depth of the TDM queue come from the
// workarounds in LLVM's later releases.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/CodeObject/Hazards.h"

#include "Flow.h"
#include "Processors.h"
#include "kernelgen/Support/Error.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

namespace kernelgen {
namespace {

using llvm::StringRef;
using Code = std::span<const DecodedInstruction>;

constexpr unsigned maxTransfersInFlight = 10;

/// What holds when an instruction issues.
struct State {
  bool isReached = false;
  /// The operand of the latest s_set_vgpr_msb. Paths agree on it.
  unsigned vgprBanks = 0;
  /// On some path, no wait has limited the TDM queue since its last transfer.
  bool hasOpenTransfer = false;
};

unsigned immediateOf(StringRef text) {
  unsigned value = 0;
  return text.split(' ').second.getAsInteger(0, value) ? 0 : value;
}

State stateAfter(StringRef text, State state) {
  if (text.starts_with("s_set_vgpr_msb"))
    state.vgprBanks = immediateOf(text);
  else if (text.starts_with("tensor_"))
    state.hasOpenTransfer = true;
  else if (startsWithAny(text, {"s_wait_tensorcnt", "s_wait_idle"}))
    state.hasOpenTransfer &= immediateOf(text) > maxTransfersInFlight;
  return state;
}

std::vector<State> followPaths(Code code) {
  std::vector<State> states(code.size());
  states[0].isReached = true;
  for (std::vector<size_t> work{0}; !work.empty();) {
    size_t at = work.back();
    work.pop_back();
    State after = stateAfter(code[at].text, states[at]);
    auto [next, target] = successorsOf(code, at);
    for (size_t to : {next, target})
      if (to != noInstruction &&
          (!states[to].isReached ||
           (after.hasOpenTransfer && !states[to].hasOpenTransfer))) {
        states[to] = after;
        work.push_back(to);
      }
  }
  return states;
}

struct Range {
  unsigned first, last;
};
using Ranges = llvm::SmallVector<Range, 3>;

bool overlap(llvm::ArrayRef<Range> some, llvm::ArrayRef<Range> others) {
  return llvm::any_of(some, [&](Range a) {
    return llvm::any_of(others, [&](Range b) {
      return a.first <= b.last && b.first <= a.last;
    });
  });
}

/// Reads "v7", "-|v7.h|" or "v[4:7]".
std::optional<Range> parseVgprs(StringRef text, unsigned bank) {
  text.consume_front("neg(");
  text = text.ltrim("-|");
  unsigned first = 0;
  if ((!text.consume_front("v[") && !text.consume_front("v")) ||
      text.consumeInteger(10, first))
    return std::nullopt;
  unsigned last = first;
  if (text.consume_front(":") && text.consumeInteger(10, last))
    return std::nullopt;
  return Range{first + 256 * bank, last + 256 * bank};
}

/// A VALU instruction, and the VGPRs that it touches.
struct Valu {
  enum Kind : uint8_t { Plain, Transcendental, Matrix };

  Kind kind = Plain;
  Ranges reads, writes;
  /// How many other VALU instructions must issue before its work is done.
  unsigned shadow = 0;
};

void addOperands(StringRef text, unsigned banks, Valu &valu) {
  auto [name, rest] = text.split(' ');
  llvm::SmallVector<StringRef> operands(llvm::split(rest, ", "));
  if (operands.empty())
    return;
  // v_cmpx lists no destination, and these list a mask after theirs.
  size_t firstSource = !name.starts_with("v_cmpx");
  if (name.contains("_co_") || name.starts_with("v_div_scale"))
    firstSource = 2;
  bool swaps = name.contains("swap");
  if (auto to = parseVgprs(operands[0], banks >> 6 & 3); to && firstSource) {
    valu.writes.push_back(*to);
    if (swaps || name.contains("fmac") || name.contains("dot2acc"))
      valu.reads.push_back(*to);
  }
  for (size_t i = firstSource; i < operands.size(); ++i) {
    size_t slot = i - firstSource;
    if (auto from =
            parseVgprs(operands[i], slot < 3 ? banks >> 2 * slot & 3 : 0)) {
      valu.reads.push_back(*from);
      if (swaps)
        valu.writes.push_back(*from);
    }
  }
}

unsigned matrixShadow(StringRef text) {
  unsigned shadow = text.contains("_iu8") ? 8 : 4;
  if (text.starts_with("v_swmmac"))
    return shadow / 2;
  bool takesFourCycles = text.count("MATRIX_FMT_FP4") == 2 ||
                         text.contains("x64_fp8") || text.contains("x64_bf8");
  return takesFourCycles ? 1 : shadow;
}

std::optional<Valu> parseValu(StringRef text, unsigned banks) {
  if (!text.starts_with("v_"))
    return std::nullopt;
  Valu valu;
  for (StringRef half : llvm::split(text, " :: "))
    addOperands(half, banks, valu);
  // The f32 and f64 forms do not run on the matrix unit.
  if (startsWithAny(text, {"v_wmma", "v_swmmac"}) && !text.contains("x4_f")) {
    valu.kind = Valu::Matrix;
    valu.shadow = matrixShadow(text);
  } else if (startsWithAny(text, {"v_exp_", "v_log_", "v_rcp_", "v_rsq_",
                                  "v_sqrt_", "v_sin_", "v_cos_", "v_tanh_"}) &&
             !text.contains("_f64")) {
    valu.kind = Valu::Transcendental;
    valu.shadow = 1;
  }
  return valu;
}

/// The VALU instructions that must come between the two.
unsigned spacingNeeded(const Valu &first, const Valu &second, bool coexecutes) {
  if (first.kind == Valu::Matrix && second.kind == Valu::Matrix)
    return overlap(first.writes, llvm::ArrayRef(second.reads).take_front(2))
               ? 1 + (coexecutes ? first.shadow : 0)
               : 0;
  if (!coexecutes || first.kind == second.kind)
    return 0;
  if (first.kind == Valu::Transcendental)
    return overlap(first.writes, second.reads) ||
           overlap(first.reads, second.writes);
  // Scales, which follow A, B and C, are read at once.
  return overlap(first.writes, second.reads) ||
                 overlap(first.writes, second.writes) ||
                 overlap(llvm::ArrayRef(first.reads).take_front(3),
                         second.writes)
             ? first.shadow
             : 0;
}

class Checker {
public:
  explicit Checker(Code code) : code(code), states(followPaths(code)) {}

  void checkSpacing(bool coexecutes) {
    std::vector<std::optional<Valu>> valus;
    for (size_t at = 0; at < code.size(); ++at)
      valus.push_back(parseValu(code[at].text, states[at].vgprBanks));
    for (size_t first = 0; first < code.size(); ++first) {
      const std::optional<Valu> &slow = valus[first];
      if (!states[first].isReached || !slow || !slow->shadow)
        continue;
      // The fewest VALU instructions on a path from `first` to each that
      // follows.
      std::map<size_t, unsigned> distances;
      for (std::vector work{std::pair(first, 0U)}; !work.empty();) {
        auto [from, between] = work.back();
        work.pop_back();
        auto [next, target] = successorsOf(code, from);
        for (size_t at : {next, target}) {
          if (at == noInstruction ||
              distances.try_emplace(at, UINT_MAX).first->second <= between)
            continue;
          distances[at] = between;
          const std::optional<Valu> &other = valus[at];
          if (unsigned needed =
                  other ? spacingNeeded(*slow, *other, coexecutes) : 0;
              between < needed)
            report(at, "shares registers with ", name(first), ": they need ",
                   needed, " other VALU instructions between them, and have ",
                   between);
          if (unsigned after = between + other.has_value();
              after <= slow->shadow)
            work.emplace_back(at, after);
        }
      }
    }
  }

  void checkEntry() {
    bool hasNop = false, hasAccess = false;
    for (StringRef name :
         llvm::map_range(code, std::mem_fn(&DecodedInstruction::mnemonic))) {
      if (name == "v_nop")
        hasNop = true;
      else if (startsWithAny(name, {"global_", "buffer_", "flat_", "scratch_"}))
        hasAccess = true;
      else if ((name.starts_with("v_") && !hasNop) ||
               (name == "s_clause" && !hasAccess) || name.contains("branch"))
        break;
    }
    if (!hasNop || !hasAccess)
      report(0, "starts the kernel, which must begin with global_wb or "
                "global_prefetch_b8, and v_nop");
  }

  void checkScalarRules() {
    for (size_t at = 1; at < code.size(); ++at) {
      StringRef text = code[at].text, previous = code[at - 1].text;
      if (text.starts_with("tensor_") && states[at].hasOpenTransfer)
        report(at, "follows another transfer, and needs s_wait_tensorcnt ",
               maxTransfersInFlight, " or less between them");
      if (text.starts_with("s_set_vgpr_msb") &&
          previous.starts_with("s_setreg") &&
          (previous.contains("WAVE_MODE") || previous.contains("REG_MODE")))
        report(at, "may be lost directly after ", name(at - 1),
               "; put an s_nop between them");
    }
  }

  std::vector<std::string> sentences() const {
    auto all = llvm::make_second_range(found);
    return {all.begin(), all.end()};
  }

private:
  std::string name(size_t at) const {
    return strCat('`', code[at].text, "` at 0x", std::hex, code[at].address);
  }

  template <typename... Parts>
  void report(size_t at, const Parts &...parts) {
    if (!found.contains(at))
      found[at] = strCat(name(at), ' ', parts...);
  }

  Code code;
  std::vector<State> states;
  std::map<size_t, std::string> found;
};

} // namespace

std::vector<std::string> findHazards(std::string_view arch, Code code) {
  HazardRules rules = processorNamed(arch).hazards;
  if (code.empty() || rules == HazardRules::None)
    return {};
  Checker checker(code);
  if (rules == HazardRules::Gfx1250) {
    checker.checkEntry();
    checker.checkScalarRules();
  }
  checker.checkSpacing(/*coexecutes=*/rules == HazardRules::Gfx1250);
  return checker.sentences();
}

} // namespace kernelgen
