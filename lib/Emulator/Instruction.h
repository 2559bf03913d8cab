//===- Instruction.h - An instruction, ready to execute ---------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_INSTRUCTION_H
#define KERNELGEN_LIB_EMULATOR_INSTRUCTION_H

#include "Bits.h"

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace kernelgen::emu {

struct Wave;

/// Scalar registers, numbered as gfx12 encodes them.
namespace sgpr {
constexpr u16 vcc = 106, ttmp0 = 108, m0 = 125, exec = 126, count = 128;
} // namespace sgpr

/// The counters of memory operations in flight. gfx9's lgkmcnt is Ds and Scalar
/// together, and gfx1250's asynccnt is AsyncLoad and AsyncStore.
enum class Counter : uint8_t {
  Load,
  Store,
  Ds,
  Scalar,
  AsyncLoad,
  AsyncStore,
  Tensor
};
constexpr unsigned counterCount = 7;

/// What an instruction means for gfx1250's count of untranslated addresses.
enum class Translation : uint8_t {
  None,
  Scalar,
  Vector,
  /// Takes a place among the vector accesses, but needs none of its registers.
  Sourceless,
  Drain
};

/// Flat addresses from these on stand for LDS and for a thread's scratch.
constexpr u64 ldsAperture = u64{1} << 60, scratchAperture = u64{2} << 60;

/// The field of s_set_vgpr_msb that extends a VGPR's number.
enum class Slot : uint8_t { Src0, Src1, Src2, Dst, None };

enum class Half : uint8_t { Low = 1, High = 2, Both = 3 };

struct Operand {
  /// None is `null` or `off`: it reads as zero, and ignores writes.
  enum class Kind : uint8_t { None, Constant, Sgpr, Vgpr };

  Kind kind = Kind::None;
  Slot slot = Slot::None;
  Half half = Half::Both;
  bool negate = false;
  bool absolute = false;
  bool signExtend = false;
  /// AGPRs are numbered after the VGPRs.
  u16 index = 0;
  u16 dwords = 0;
  u64 constant = 0;

  bool isNone() const { return kind == Kind::None; }
  bool isVgpr() const { return kind == Kind::Vgpr; }
  bool isSgpr() const { return kind == Kind::Sgpr; }

  static Operand scalar(u16 index, u16 dwords) {
    return {.kind = Kind::Sgpr, .index = index, .dwords = dwords};
  }
  static Operand immediate(u64 value) {
    return {.kind = Kind::Constant, .constant = value};
  }
};

/// Registers that must not be waiting for a load when an instruction issues.
struct RegisterUse {
  Operand operand;
  /// Set on the destination of a load, which may follow another load to the
  /// same place if the two return in order.
  std::optional<Counter> loadedBy;
  bool isWritten = false;
};

/// How an instruction uses global memory.
struct MemoryUse {
  enum class Kind : uint8_t { None, Load, Store, Update };

  Kind kind = Kind::None;
  Counter counter = Counter::Load;
  bool returns = false;
  /// An integer add or increment.
  bool adds = false;
  /// It passes every cache that only a part of the device uses.
  bool isCoherent = false;
  /// Machine code does not say which accesses were atomic in the source, and
  /// some may have been either.
  bool mayBeAtomic = false;
  bool mayBePlain = false;
};

using Action = std::function<void(Wave &)>;

struct Instruction {
  Action action;
  std::vector<RegisterUse> uses;
  Translation translation = Translation::None;
  MemoryUse memory;
  /// Before any bank or index is added to their numbers.
  bool hasOnlyAllocatedVgprs = true;
  bool isInHotLoop = false;
  u64 address = 0;
  std::string text;
  /// Of the source, if the code object says.
  std::string line;

  friend std::ostream &operator<<(std::ostream &stream,
                                  const Instruction &instruction) {
    stream << '`' << instruction.text << "` at " << Hex{instruction.address};
    return instruction.line.empty() ? stream
                                    : stream << " (" << instruction.line << ')';
  }
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_INSTRUCTION_H
