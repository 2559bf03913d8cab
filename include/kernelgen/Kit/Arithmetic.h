//===- Arithmetic.h - How a target multiplies a format ----------*- C++ -*-===//

#ifndef KERNELGEN_KIT_ARITHMETIC_H
#define KERNELGEN_KIT_ARITHMETIC_H

#include "kernelgen/Kit/Schedule.h"

namespace kernelgen {

/// The most K that a wave has the registers to unpack.
inline constexpr int64_t mostUnpackedDepth = 256;

/// A target that lacks a format's instruction multiplies 16-bit floats instead:
/// the weights are unpacked in registers, and the activations are stored as the
/// values of their codes. The numbers are the same.
struct Arithmetic {
  Arithmetic(const ProductKind &kind, const Architecture &arch);

  const Architecture &arch;
  const FormatSpec &format;
  /// The layer's type, and that of activations that are not stored as codes.
  DataType layerType, floatType;
  /// What the matrix instruction reads of each operand, or unpacks.
  Coding a = Coding::None, b = Coding::None;
  Factors factors;
  /// Whether each step is summed apart, and then added to the total in f32.
  bool sumsTwice = false;
  /// Unless 0, the weights are packed in panels of this many columns, so that a
  /// step reads one run of memory.
  int64_t panelDepth = 0;

  bool unpacks() const { return a == Coding::None && b != Coding::None; }
  bool scalesBlocks() const { return format.weights.scaling == Scaling::Block; }
  /// Whether each step needs a tile of that operand's scales.
  bool fetchesAScales() const {
    return format.activations.scaling == Scaling::Block || factors.isScaled;
  }
  bool fetchesBScales() const {
    return b != Coding::None && format.weights.reach && !scalesBlocks();
  }
  bool fetchesZeros() const {
    return fetchesBScales() && format.weights.hasZeroPoints;
  }

  /// The bytes in `depth` numbers of a row.
  int64_t aBytes(int64_t depth) const { return rowBytes(a, depth); }
  int64_t bBytes(int64_t depth) const { return rowBytes(b, depth); }
  int64_t aScaleBytes(int64_t depth) const;
  int64_t bScaleBytes(int64_t depth) const;
  /// The least K of a tile, beside what its instruction needs.
  int64_t leastDepth() const;

  /// Whether rows that are not whole words make the target's streams slow.
  bool copiesWholeWords() const {
    return arch.staging == Staging::Direct || arch.staging == Staging::Producer;
  }

  /// The shared memory that one step's tiles take.
  int64_t slotBytes(const Schedule &schedule) const;
  /// The registers of a workgroup's sums, and of any tiles that lanes carry.
  int64_t words(const Schedule &schedule) const;

  /// Says how the format is run, unless by its own instruction.
  std::string remark() const;

private:
  static int64_t rowBytes(Coding coding, int64_t depth) {
    return coding == Coding::None ? 2 * depth : depth / packingOf(coding);
  }
};

} // namespace kernelgen

#endif // KERNELGEN_KIT_ARITHMETIC_H
