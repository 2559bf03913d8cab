//===- MatrixProduct.h - The arithmetic of matrix instructions --*- C++ -*-===//
//
// D = A x B + C, with square M x M results. The wave's lanes form groups of M.
// Lane i of a group holds part of row i of A, and of column i of B, C and D.
// The groups take turns along the other dimension, each for a run of elements.
//
// Products are added to C in the order of k, with one rounding each. Hardware's
// order and internal precision are not documented.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_MATRIXPRODUCT_H
#define KERNELGEN_LIB_EMULATOR_MATRIXPRODUCT_H

#include "Bits.h"

namespace kernelgen::emu {

constexpr unsigned maxM = 32, maxK = 128;

/// Where an operand keeps one k of A or B, or one row of C or D.
struct Place {
  u16 firstLane = 0;
  /// Counts from the low bits of the lane's first register.
  u16 element = 0;
};

struct MatrixInput {
  enum class Kind : uint8_t { F32, F16, BF16, Table };

  Kind kind = Kind::F32;
  unsigned bits = 32;
  /// The value of each code, for every type of at most 8 bits.
  const float *values = nullptr;
  std::array<Place, maxK> places;
};

/// Which subnormals count as zero.
struct Flushes {
  bool factors = false, addend = false, result = false;
};

struct MatrixProduct {
  unsigned m = 0;
  unsigned k = 0;
  unsigned lanes = 0;
  Flushes flushes;
  MatrixInput a, b;
  /// For each row of 32-bit C and D, where its M lanes start, in dwords.
  std::array<u16, maxM> rowOffsets{};
};

/// The scales of each block of k, for each row of A or column of B.
struct BlockScales {
  unsigned blockSize = 0;
  std::array<std::array<float, maxM>, maxK / 16> a, b;
};

/// `c` and `d` hold f32, and are either the same or apart. `scales` may be
/// null.
using Multiply = void (*)(const MatrixProduct &product, const u32 *a,
                          const u32 *b, const BlockScales *scales, const u32 *c,
                          u32 *d);
Multiply matrixMultiplier();

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_MATRIXPRODUCT_H
