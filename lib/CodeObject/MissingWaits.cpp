//===- MissingWaits.cpp - Hazards that a wait resolves --------------------===//
//
// The manuals leave these out. They are from LLVM's GCNHazardRecognizer,
// AMDGPUWaitSGPRHazards and SIMemoryLegalizer.
//
//===----------------------------------------------------------------------===//

#include "HazardChecker.h"

#include "llvm/ADT/Twine.h"

#include <bitset>

namespace kernelgen {
namespace {

using Instruction = ParsedInstruction;
using State = std::optional<unsigned>;

template <typename Predicate>
std::vector<size_t> findAll(const HazardChecker &checker, Predicate matches) {
  std::vector<size_t> found;
  for (auto [at, instruction] : llvm::enumerate(checker.instructions()))
    if (matches(instruction))
      found.push_back(at);
  return found;
}

/// `counter` is a field of s_wait_alu.
bool drainsAlu(const Instruction &instruction, llvm::StringRef counter) {
  return instruction.name == "s_wait_idle" ||
         (startsWithAny(instruction.name, {"s_wait_alu", "s_waitcnt_depctr"}) &&
          instruction.text.contains((counter + "(0)").str()));
}

bool isTranscendental(const Instruction &instruction) {
  return instruction.kind == Instruction::Transcendental;
}

/// Its result is late until six VALU instructions, or two of its own kind, have
/// issued. Any access to memory waits for it.
void checkTranscendentalUses(HazardChecker &checker) {
  constexpr unsigned valus = 6, transcendental = 8;
  std::span code = checker.instructions();
  for (size_t origin : findAll(checker, isTranscendental))
    checker.follow(origin, [&](size_t, size_t at, unsigned state) -> State {
      const Instruction &next = code[at];
      if (!next.isValu())
        return next.kind != Instruction::Scalar || drainsAlu(next, "va_vdst")
                   ? State()
                   : state;
      if (overlap(code[origin].writes, next.reads))
        checker.report(at, "transcendental-use", "reads the result of ",
                       checker.describe(origin),
                       " too soon, with no wait for va_vdst(0)");
      state += isTranscendental(next) ? transcendental + 1 : 1;
      return state % transcendental < valus && state < 2 * transcendental
                 ? state
                 : State();
    });
}

/// Once the VALU has read either SGPR of a pair, a new value may not be
/// forwarded to the next reader.
class ScalarWrites {
public:
  explicit ScalarWrites(HazardChecker &checker)
      : checker(checker), code(checker.instructions()), read(code.size()) {
    std::array<std::vector<size_t>, pairs> readers;
    for (auto [at, instruction] : llvm::enumerate(code))
      if (instruction.isValu())
        for (Operand source : sourcesOf(instruction)) {
          readers[source.first / 2].push_back(at);
          read[at].set(source.first / 2);
        }
    for (unsigned pair = 0; pair < pairs; ++pair)
      checker.follow(readers[pair], [&](size_t, size_t at, unsigned) -> State {
        read[at].set(pair);
        return code[at].name == "ds_nop" ? State() : 0;
      });
  }

  void check() {
    for (auto [at, instruction] : llvm::enumerate(code))
      if (instruction.isValu() || isSalu(instruction))
        for (Operand written : instruction.writes)
          if (isSgpr(written) && read[at][written.first / 2])
            checkWrite(at, written);
  }

private:
  static constexpr unsigned pairs = m0.first / 2;

  static bool isSgpr(Operand operand) {
    return operand.file == Operand::Scalar && operand.first < m0.first;
  }

  /// These wait for every SGPR to be written.
  static bool drainsAll(const Instruction &instruction) {
    return startsWithAny(instruction.name,
                         {"s_load", "s_buffer_", "s_prefetch", "s_dcache",
                          "buffer_", "tbuffer_", "image_"});
  }

  static bool isSalu(const Instruction &instruction) {
    return instruction.kind == Instruction::Scalar && !drainsAll(instruction);
  }

  /// With those that the text leaves out.
  static llvm::SmallVector<Operand> sourcesOf(const Instruction &instruction) {
    llvm::SmallVector<Operand> sources;
    llvm::copy_if(instruction.reads, std::back_inserter(sources), isSgpr);
    if (startsWithAny(instruction.name,
                      {"s_addk", "s_mulk", "s_bitset", "s_cmov", "s_fmac"}))
      llvm::copy_if(instruction.writes, std::back_inserter(sources), isSgpr);
    if (startsWithAny(instruction.name, {"s_cbranch_vcc", "v_div_fmas"}) ||
        instruction.text.contains("v_dual_cndmask"))
      sources.push_back({.file = vcc.file, .first = vcc.first, .count = 1});
    return sources;
  }

  void checkWrite(size_t origin, Operand written) {
    bool isByValu = code[origin].isValu(), isVcc = written.overlaps(vcc);
    const char *counter = !isByValu ? "sa_sdst" : isVcc ? "va_vcc" : "va_sdst";
    checker.follow(origin, [&](size_t, size_t at, unsigned) -> State {
      const Instruction &next = code[at];
      if (drainsAll(next) || drainsAlu(next, counter))
        return {};
      if (!next.isValu() && !isSalu(next))
        return 0;
      llvm::SmallVector<Operand> sources = sourcesOf(next);
      // The SALU waits for the VALU's writes to VCC, or for all its others.
      if (isByValu && !next.isValu() &&
          llvm::any_of(sources, [&](Operand source) {
            return source.overlaps(vcc) == isVcc;
          }))
        return {};
      if (overlap(written, sources)) {
        checker.report(at, "sgpr-forwarding", "reads the result of ",
                       checker.describe(origin), ", with no wait for ", counter,
                       "(0)");
        return {};
      }
      return overlap(isVcc ? vcc : written, next.writes) ? State() : 0;
    });
  }

  HazardChecker &checker;
  std::span<const Instruction> code;
  /// The pairs that the VALU may have read by each instruction.
  std::vector<std::bitset<pairs>> read;
};

bool hasDeviceScope(const Instruction &instruction) {
  return instruction.text.contains("SCOPE_DEV") ||
         instruction.text.contains("SCOPE_SYS");
}

/// Reports what some path reaches from an origin, past no full wait on
/// `counter`.
void requireWait(HazardChecker &checker, llvm::StringRef counter,
                 llvm::function_ref<bool(const Instruction &)> isOrigin,
                 llvm::function_ref<bool(const Instruction &)> mayOvertake) {
  std::string wait = ("s_wait_" + counter).str();
  checker.follow(findAll(checker, isOrigin),
                 [&](size_t origin, size_t at, unsigned) -> State {
                   const Instruction &next = checker.instructions()[at];
                   if (mayOvertake(next))
                     checker.report(at, "cache-order", "may overtake ",
                                    checker.describe(origin), "; put ", wait,
                                    " 0 between them");
                   unsigned left = next.immediate() >>
                                   (next.name.ends_with("_dscnt") ? 8 : 0);
                   bool waits = next.name == "s_wait_idle" ||
                                (next.name.starts_with(wait) && !left);
                   return waits ? State() : 0;
                 });
}

/// llvm-project#175865.
void checkCacheOrder(HazardChecker &checker) {
  auto writesBack = [](const Instruction &instruction) {
    return instruction.name.starts_with("global_wb") &&
           hasDeviceScope(instruction);
  };
  auto accesses = [](const Instruction &instruction, llvm::StringRef verb) {
    return instruction.kind == Instruction::Memory &&
           instruction.name.contains(verb) &&
           !instruction.name.starts_with("scratch_");
  };
  if (llvm::any_of(checker.instructions(), writesBack))
    for (bool returns : {false, true})
      requireWait(
          checker, returns ? "loadcnt" : "storecnt",
          [&](const Instruction &write) {
            return (accesses(write, "_store_b") ||
                    accesses(write, "_store_d16") ||
                    accesses(write, "_atomic_")) &&
                   write.text.contains("RETURN") == returns;
          },
          writesBack);
  requireWait(
      checker, "loadcnt",
      [](const Instruction &instruction) {
        return instruction.name == "global_inv" && hasDeviceScope(instruction);
      },
      [&](const Instruction &load) {
        return accesses(load, "_load_") || load.name == "tensor_load_to_lds";
      });
}

} // namespace

void checkMissingWaits(HazardChecker &checker) {
  if (checker.applies(TranscendentalUses))
    checkTranscendentalUses(checker);
  if (checker.applies(ScalarForwarding))
    ScalarWrites(checker).check();
  if (checker.applies(CacheOrder))
    checkCacheOrder(checker);
}

} // namespace kernelgen
