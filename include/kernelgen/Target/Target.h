//===- Target.h - What the compiler knows of each GPU -----------*- C++ -*-===//
//
// Facts only. An architecture is what code is generated for; a chip is one row
// that names its architecture. Code asks for a feature, never for a name.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TARGET_TARGET_H
#define KERNELGEN_TARGET_TARGET_H

#include "kernelgen/Layout/Swizzle.h"
#include "kernelgen/Target/MatrixAtom.h"

namespace kernelgen {

/// The key of schedule tables.
enum class Family { Cdna2, Cdna3, Cdna4, Cdna5, Rdna3, Rdna4, Hopper };

/// Which code generator and file format a target has.
enum class Vendor { Amd, Nvidia };

/// How tiles get from global to shared memory.
enum class Staging {
  /// Lanes load to registers, then store to shared memory.
  Registers,
  /// Lanes load 16 bytes each straight into shared memory.
  Direct,
  /// The tensor data mover copies whole tiles, given a descriptor.
  TensorMover,
  /// Waves that do nothing else start the copies, far ahead of the others.
  Producer,
};

/// The instruction that turns scaled fp4 into 16-bit floats.
enum class Fp4Widening {
  None,
  /// Two numbers, by an f32's exponent.
  Pairs,
  /// Eight, by a byte that a lane shares with the one 16 further.
  Octets,
};

/// Which neighbours may issue together, on a target that has dual issue.
enum class DualIssue {
  /// Those that LLVM picks.
  Any,
  /// Only those whose sources in the same position differ in parity. Otherwise
  /// one may be read before it is written (llvm-project#220348).
  ByParity,
  /// None: a pair may overwrite a matrix operand too early, and one with a
  /// 64-bit half may read a wrong operand (llvm-project#224741).
  Never,
};

/// CDNA leaves it to the program to wait for results. These are the wait states
/// in which its generations differ.
struct WaitStates {
  /// Beyond a product's passes: until its result can be used, and until a
  /// product other than its own kind in place can add to it.
  unsigned productResult, productSum;
  /// Until the data of a store of over 64 bits may be overwritten, if the store
  /// has a scalar offset and if not (llvm-project#197267).
  unsigned storeWithOffset, store;
  /// Whether vector instructions must also wait for each other's scalar,
  /// transcendental and 16-bit results.
  bool forwardsLate;
};

/// Hardware rules that LLVM 22 does not enforce, or not on every path.
struct Errata {
  std::optional<WaitStates> waitStates;
  /// A packed f32 instruction may lose its low result if that comes from a high
  /// half (ROCm/rocMLIR#2459).
  bool unsafeHighHalves = false;
  /// A kernel's first vector memory instruction must stand alone.
  bool loneFirstAccess = false;
  /// A write-back may overtake earlier accesses, and later loads an invalidate
  /// (llvm-project#175865).
  bool unorderedCacheOperations = false;
  DualIssue dualIssue = DualIssue::Any;
  /// LLVM's features whose instructions it gets wrong.
  std::vector<std::string_view> unsafeFeatures;
  /// The most tensor transfers that may be pending when another starts.
  std::optional<unsigned> maxPendingTransfers;
  /// For how many later vector instructions a product still uses its registers.
  /// One of integers takes twice as long.
  unsigned productShadow = 0;
};

struct Architecture {
  Family family;
  Vendor vendor = Vendor::Amd;
  unsigned waveSize;
  /// The most that one workgroup may use.
  int64_t sharedBytes;
  BankModel banks;
  /// For 16-bit elements, where there is one.
  TransposingRead transposingRead;
  /// Vector registers: the most for one wave, and a SIMD's whole file.
  unsigned registersPerWave, registersPerSimd;
  Staging staging;
  /// Whether matrix results may also live in a second register file.
  bool hasAccumulatorFile;
  /// Whether a barrier is a signal and a wait.
  bool hasSplitBarrier;
  /// Otherwise, the operand of s_waitcnt that waits for shared memory alone.
  uint32_t waitForShared = 0;
  /// Whether a barrier can tell its waves if any brought a true value.
  bool barrierVotes = false;
  /// Whether any two lanes can trade values without the shared-memory unit.
  bool hasLanePermutes;
  /// Whether two registers can trade groups of 16 or 32 lanes.
  bool hasLaneSwaps = false;
  /// The 16-bit types of which one instruction adds a pair to memory. Others
  /// take a loop that compares and swaps.
  std::vector<DataType> pairAtomics;
  /// Whether one instruction rounds f32 to bf16.
  bool roundsToBf16 = false;
  Fp4Widening fp4Widening = Fp4Widening::None;
  /// Whether sums of fp8 products keep fewer bits than an f32 has.
  bool hasShortFp8Sums = false;
  /// How many shared-memory instructions to put between two products. More than
  /// one where each change of instruction needs a change of register bank.
  unsigned accessesPerBurst;
  /// The flags of a raw buffer with range checks.
  uint32_t bufferFlags;
  /// The cache policy of data that is read once.
  uint32_t nontemporalPolicy;
  Errata errata;
  /// The first that fits a type is the default.
  std::vector<MatrixAtom> atoms;

  /// Whether waves start copies to shared memory, and later wait for them.
  bool fillsRing() const {
    return staging == Staging::Direct || staging == Staging::TensorMover;
  }

  /// The atom for those factors and size, or null.
  const MatrixAtom *findAtom(Factors factors, int64_t size) const;
  /// The atom for those factors that accumulates into the layout, or null.
  const MatrixAtom *findAtom(Factors factors, const Layout &accumulator) const;
  bool multiplies(Factors factors) const;
};

/// The strongest check that the kernels for a chip have passed.
enum class Evidence { Compiled, Emulated, Hardware };

struct Chip {
  std::string_view name;
  /// One product that has this chip, and that the counts below describe.
  std::string_view product;
  const Architecture *architecture;
  /// What a workgroup is scheduled on: CUs, or WGPs where there are such.
  unsigned computeUnits;
  /// Consecutive workgroups go to consecutive dies, each with its own L2.
  unsigned dies;
  /// The features that a target id may set, in alphabetical order.
  std::vector<std::string_view> features;
  Evidence evidence;
};

std::span<const Chip> allChips();

inline constexpr unsigned maxWorkgroupThreads = 1024;

class Target {
public:
  /// Reads a target id such as "gfx942:sramecc+:xnack-". Throws if it is bad.
  static Target parse(std::string_view id);

  const Chip &chip() const { return *chipRow; }
  const Architecture &arch() const { return *chipRow->architecture; }
  /// The canonical spelling.
  std::string id() const;
  /// In LLVM's form: "+sramecc", "-xnack".
  const std::vector<std::string> &features() const { return settings; }

private:
  const Chip *chipRow = nullptr;
  std::vector<std::string> settings;
};

} // namespace kernelgen

#endif // KERNELGEN_TARGET_TARGET_H
