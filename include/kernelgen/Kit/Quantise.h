//===- Quantise.h - Floats as codes and scales ------------------*- C++ -*-===//
//
// These follow the rules in Operation/Format.h, bit for bit, on tiles of f32.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_KIT_QUANTISE_H
#define KERNELGEN_KIT_QUANTISE_H

#include "kernelgen/Kit/Rows.h"
#include "kernelgen/Operation/Format.h"

namespace kernelgen {

/// The bits of each magnitude. As integers they order like the floats, and NaN
/// is the greatest, so a peak is their maximum.
Val magnitudeBits(Val x);

struct Scale {
  /// As its tensor holds it: an f32, or an E8M0 byte.
  Val stored;
  /// In f32.
  Val value, inverse;
};

/// `peak` is the greatest of `magnitudeBits` within the scale's reach.
Scale scaleFor(Val peak, const OperandFormat &format);

/// Of an E8M0 byte.
Val valueOfPower(Val byte);

/// Of each whole row that `make` gives for a sweep's tiles, or of the first.
Scale scaleOfRows(Sweep &sweep, const OperandFormat &format,
                  llvm::function_ref<Val(const Vals &)> make = {});

/// The coding's number that is nearest to x, which must be within its range.
Val roundToCoding(Val x, Coding coding);

/// That number's code, in bytes. E4M3Fnuz gets the bits of E4M3, but no -0.
Val encode(Val x, Coding coding);

/// Likewise for fp8, where x may also be NaN.
Val encodeOrNaN(Val x, Coding coding);
/// The number that a byte of E4M3 stands for.
Val decodeE4m3(Val codes);
/// From -most to most. Unlike min and max, it keeps a NaN.
Val clampMagnitude(Val x, Val most);

/// The byte of E4M3 or E4M3Fnuz that is nearest to any x, or is NaN if x is.
Val encodeClamped(Val x, Coding coding);

} // namespace kernelgen

#endif // KERNELGEN_KIT_QUANTISE_H
