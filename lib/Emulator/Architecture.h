//===- Architecture.h - How the processors differ ---------------*- C++ -*-===//
//
// LLVM's decoder settles which instructions a processor has. This table holds
// only what the same instruction, or a launch, does differently.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_ARCHITECTURE_H
#define KERNELGEN_LIB_EMULATOR_ARCHITECTURE_H

#include "Banks.h"

#include <string_view>

namespace kernelgen::emu {

/// The layout of a buffer descriptor, and its rule for range checks.
enum class BufferFormat : uint8_t { Gfx9, Gfx11, Gfx1250 };

/// How lanes hold the operands of matrix instructions.
enum class MatrixLayout : uint8_t { Mfma, Gfx11, Gfx12 };

/// The accesses that have the device's scope without saying so.
enum class ImplicitScope : uint8_t { None, Updates, Writes };

struct Architecture {
  unsigned waveSize = 0;
  unsigned maxLdsBytes = 0;
  /// The unit in which a kernel descriptor counts VGPRs.
  unsigned vgprGranule = 0;
  /// The width of the kernel descriptor's count of user SGPRs.
  unsigned userSgprCountBits = 5;
  /// Bytes of fallback code that are skipped when arguments are preloaded.
  unsigned preloadPrologueBytes = 0;
  BufferFormat bufferFormat = BufferFormat::Gfx9;
  MatrixLayout matrixLayout = MatrixLayout::Mfma;
  ImplicitScope implicitScope = ImplicitScope::None;
  BankRules ldsReads, ldsWrites;
  /// Workgroup ids arrive in trap temporaries, not after the user SGPRs.
  bool hasIdsInTtmps = false;
  /// s_set_vgpr_msb reaches VGPRs past 255.
  bool hasVgprBanks = false;
  /// Otherwise stores count along with loads.
  bool hasStoreCounter = false;
  /// A kernel may keep its workgroups on one CU, which orders their stores.
  bool hasCuMode = false;
  /// So a store may rest in a cache that other workgroups do not read.
  bool hasL2PerDie = false;
  /// Most 16-bit operations clear the top half of their destination.
  bool clearsHighHalf = false;
  /// v_cmpx writes a mask of its own as well as EXEC.
  bool comparesToMaskAndExec = false;
  /// A VGPR offset that is added to a scalar base address is signed.
  bool hasSignedOffsets = false;
  /// A scalar source of packed f32 math supplies its first dword twice.
  bool repeatsPackedScalars = false;
  /// Otherwise 8-bit floats follow the OCP formats.
  bool hasFnuzFp8 = false;
  /// In the inputs and results of 16-bit matrix instructions and dot products.
  bool flushesMatrixSubnormals = false;
};

struct Chip {
  std::string_view name;
  const Architecture &architecture;
  /// What HIP reports for its largest product: on RDNA, pairs of compute units.
  unsigned units;
};

/// Throws BadInput, listing the processors that are modelled.
const Chip &chipNamed(std::string_view processor);

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_ARCHITECTURE_H
