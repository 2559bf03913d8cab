//===- Replay.cpp - Registers that a replayed access still needs ----------===//

#include "Replay.h"

#include "Wave.h"
#include "kernelgen/Support/Text.h"

namespace kernelgen::emu {

Translation translationOf(std::string_view text) {
  // Whether these count is unknown, and this way they raise no alarm.
  if (startsWithAny(text,
                    {"global_prefetch", "flat_prefetch", "tensor_", "global_wb",
                     "global_inv", "global_load_async", "global_store_async"}))
    return Translation::Sourceless;
  if (text.find("vm_vsrc(0)") != std::string_view::npos)
    return Translation::Drain;
  if (startsWithAny(text, {"global_", "buffer_", "flat_", "scratch_"}))
    return Translation::Vector;
  if (startsWithAny(text, {"s_load_", "s_buffer_load_"}))
    return Translation::Scalar;
  if (startsWithAny(text, {"s_branch", "s_cbranch", "s_barrier", "s_setreg",
                           "s_getreg", "s_sendmsg", "s_set_pc", "s_swap_pc",
                           "s_add_pc", "s_endpgm", "s_wait_idle"}))
    return Translation::Drain;
  return Translation::None;
}

u64 Replay::wait(u64 left) {
  if (pendingKind == Translation::Scalar && left)
    return 0;
  u64 before = translated;
  translated = std::max(translated, issued - std::min(issued, left));
  return translated - before;
}

void Replay::check(const Wave &wave, Scoreboard::Registers written) {
  for (unsigned at = written.first; at < written.first + written.count; ++at) {
    if (lastReader[at] <= translated)
      continue;
    // Translation is in order, and over once this or a later access is.
    // A later load therefore returns late enough to overwrite the register.
    const auto &[instruction, before] = recent[lastReader[at] % recent.size()];
    const Progress &retired = wave.scoreboard.retired();
    if (wave.current->translation != Translation::Vector &&
        std::ranges::none_of(
            std::array{Counter::Load, Counter::Store, Counter::Scalar},
            [&](Counter c) { return retired[u32(c)] > before[u32(c)]; }))
      failCheck("missing wait: it overwrites ", registerName(at),
                ", but no s_wait_xcnt has covered ", *instruction,
                ", which a page fault would replay");
    translated = lastReader[at];
  }
}

void Replay::issue(const Wave &wave) {
  const Instruction &instruction = *wave.current;
  bool isSourceless = instruction.translation == Translation::Sourceless;
  Translation kind =
      isSourceless ? Translation::Vector : instruction.translation;
  if (kind != Translation::None && kind != pendingKind)
    translated = issued;
  if (translated != issued)
    for (const RegisterUse &use : instruction.uses)
      if (use.isWritten)
        check(wave, wave.registersOf(use.operand));
  if (kind != Translation::Scalar && kind != Translation::Vector)
    return;

  pendingKind = kind;
  recent[++issued % recent.size()] = {&instruction, wave.scoreboard.issued()};
  translated = std::max(translated, issued - std::min(issued, maxInFlight));
  if (isSourceless)
    return;
  for (const RegisterUse &use : instruction.uses) {
    Scoreboard::Registers read = wave.registersOf(use.operand);
    if (!use.isWritten)
      std::fill_n(&lastReader[read.first], read.count, issued);
  }
  if (kind == Translation::Vector)
    lastReader[sgpr::exec] = issued;
}

} // namespace kernelgen::emu
