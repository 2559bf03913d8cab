//===- Wave.h - The state of one wave ---------------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_WAVE_H
#define KERNELGEN_LIB_EMULATOR_WAVE_H

#include "Architecture.h"
#include "Liberties.h"
#include "Replay.h"

#include "kernelgen/Emulator/Statistics.h"
#include "kernelgen/Support/Error.h"

#include <algorithm>

namespace kernelgen::emu {

class AddressSpace;
class Barrier;
class GlobalStores;
class Lds;
class Program;
class Visibility;

struct Wave {
  enum class State : uint8_t { Running, Sleeping, AtBarrier, Ended };

  /// Position in the workgroup.
  unsigned id = 0;
  unsigned lanes = 0;
  State state = State::Running;
  const Instruction *current = nullptr;
  const Instruction *next = nullptr;
  /// Those of the current instruction.
  EmulatorCounts *counts = nullptr;

  std::array<u32, sgpr::count> sgprs{};
  bool scc = false;
  /// One register after another, each `lanes` long.
  std::vector<u32> vgprs;
  /// One lane's scratch after another.
  std::vector<u32> scratch;
  /// What s_set_vgpr_msb or s_set_gpr_idx_on adds to a VGPR's number, by Slot.
  std::array<u16, 5> vgprBase{};
  /// The MODE register, less its copy of `vgprBase`.
  u32 mode = 0;

  Scoreboard scoreboard;
  Replay replay;
  u64 barriersSignalled = 0;
  u64 barriersPassed = 0;
  /// For each wave, the operations that this one knows to be finished.
  std::vector<Progress> synchronised;
  /// The LDS instructions that each wave had issued when it signalled the
  /// latest barrier; for this wave, when it passed.
  std::vector<u64> ldsIssuedAtBarrier;

  const Architecture *arch = nullptr;
  const Program *program = nullptr;
  AddressSpace *memory = nullptr;
  Lds *lds = nullptr;
  Barrier *barrier = nullptr;
  Visibility *visibility = nullptr;
  /// Null where a barrier alone orders stores.
  GlobalStores *stores = nullptr;
  /// Null if every broken rule is a fault.
  Liberties *liberties = nullptr;

  bool flushesF32Inputs() const { return !(mode & 0x10); }
  bool flushesF32Results() const { return !(mode & 0x20); }
  bool limitsOverflow() const { return mode & 1 << 23; }
  bool replaysAccesses() const { return mode & 1 << 25; }

  u64 allLanes() const { return ~u64{0} >> (64 - lanes); }
  u64 exec() const {
    u64 both = 0;
    std::memcpy(&both, &sgprs[sgpr::exec], sizeof both);
    return both & allLanes();
  }
  Operand maskOperand(u16 index) const {
    return Operand::scalar(index, lanes / 32);
  }

  void requireEveryLane(std::string_view what) const {
    if (exec() != allLanes())
      failCheck(what, " needs every lane, but EXEC is ", Hex{exec()});
  }

  /// Reads a scalar operand of at most two dwords.
  u64 read(const Operand &from) const {
    if (!from.isSgpr())
      return from.constant;
    u64 high = from.dwords > 1 ? sgprs[from.index + 1] : 0;
    return high << 32 | sgprs[from.index];
  }

  void write(const Operand &to, u64 value) {
    if (to.isNone())
      return;
    sgprs[to.index] = value;
    if (to.dwords > 1)
      sgprs[to.index + 1] = value >> 32;
  }

  bool offsetsVgprs() const {
    return vgprBase[0] | vgprBase[1] | vgprBase[2] | vgprBase[3];
  }

  unsigned vgprNumber(const Operand &operand) const {
    return operand.index + vgprBase[unsigned(operand.slot)];
  }

  /// The lanes of one dword of a vector operand.
  u32 *vgpr(const Operand &operand, unsigned dword = 0) {
    return &vgprs[size_t{vgprNumber(operand) + dword} * lanes];
  }

  void writeLanes(u32 *to, const u32 *from, u64 mask) const {
    if (mask == allLanes())
      for (unsigned block = 0; block < lanes; block += 32)
        std::memcpy(to + block, from + block, 32 * sizeof(u32));
    else
      forEachLane(mask, [&](unsigned lane) { to[lane] = from[lane]; });
  }

  Scoreboard::Registers registersOf(const Operand &operand) const {
    return {operand.isVgpr() ? sgpr::count + vgprNumber(operand)
                             : operand.index,
            operand.dwords, operand.half};
  }

  /// Records that the current instruction, just issued, fills `destination`.
  void expect(Counter counter, const Operand &destination) {
    scoreboard.expect(counter, registersOf(destination), *current);
  }
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_WAVE_H
