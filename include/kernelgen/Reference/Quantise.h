//===- Quantise.h - Codes and scales, plainly -------------------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_QUANTISE_H
#define KERNELGEN_REFERENCE_QUANTISE_H

#include "kernelgen/Operation/Format.h"

#include <vector>

namespace kernelgen {

using Row = std::span<const float>;

/// The number that a byte or a nibble stands for, before its scale.
float decodeCode(Coding coding, uint8_t bits);
/// The byte of an 8-bit coding that is nearest to a number, or is NaN.
uint8_t nearestByte(Coding coding, float value);
/// Of an E8M0 byte.
float decodePower(uint8_t bits);

/// Multiplies each run of `codes` by its scale.
void applyScales(Row codes, Row scales, std::span<float> values);

struct QuantisedRow {
  /// As the numbers that they stand for.
  std::vector<float> codes;
  std::vector<float> scales;

  std::vector<float> values() const;
};

/// By the rules in Format.h. Only a format with a static scale reads that.
QuantisedRow quantise(const OperandFormat &format, Row row,
                      float staticScale = 0);

/// Activations as one operation hands them to another.
struct StoredRow {
  StoredRow(const FormatSpec &format, const QuantisedRow &row);
  /// Those that the bytes stand for.
  std::vector<float> values(const FormatSpec &format, float staticScale) const;

  std::vector<std::byte> codes, scales;
};

/// A row that a kernel may rightly compute a little differently.
struct UncertainRow {
  std::vector<float> values;
  /// The most that each value may differ by, before it is rounded to `type`.
  std::vector<float> errors;
  DataType type = DataType::F32;
};

/// How far each value may then be off once it is quantised. That is 0 or tiny,
/// unless it or its scale lies on the boundary between two roundings.
std::vector<float> doubtsOf(const OperandFormat &format,
                            const UncertainRow &row, float staticScale = 0);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_QUANTISE_H
