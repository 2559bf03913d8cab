//===- Transpose.h - Loads that transpose a matrix --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_TRANSPOSE_H
#define KERNELGEN_LIB_EMULATOR_TRANSPOSE_H

#include "Wave.h"

#include <string_view>

namespace kernelgen::emu {

/// Every lane loads a row at its own address, and then the lanes trade: element
/// `e` of lane `l` is element `l % elements` of the row of some other lane.
struct Transpose {
  /// The size of a row.
  unsigned bytes = 0;
  /// Fills the registers that start at `to`.
  void (*trade)(const PerLane<const std::byte *> &rows, u32 *to,
                unsigned lanes) = nullptr;

  static std::optional<Transpose> parse(std::string_view mnemonic);
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_TRANSPOSE_H
