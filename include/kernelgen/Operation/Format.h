//===- Format.h - Quantised operands and their scales -----------*- C++ -*-===//
//
// A number is its code times a scale. Activations are quantised on the device,
// from the layer's 16-bit type, and alike on every target. With `peak` the
// greatest magnitude in a scale's reach and `most` the coding's (127, 448 or
// 6):
//
//   an f32 scale   is max(peak / most, 1e-30)
//   a power of two is the least from 2^-127 up for which peak <= most * scale
//   a code         is x * (1 / scale), each step in f32, rounded to nearest
//   even
//
// An infinity or a NaN makes its scale NaN.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_OPERATION_FORMAT_H
#define KERNELGEN_OPERATION_FORMAT_H

#include "kernelgen/Support/Coding.h"
#include "kernelgen/Support/DataType.h"

#include <span>
#include <string>
#include <vector>

namespace kernelgen {

/// The most elements in a row that a kernel sums over.
inline constexpr int64_t maxRowLength = int64_t{1} << 20;
/// Rows that a product sums are multiples of this many elements, which fill 16
/// bytes.
inline constexpr int64_t rowGranule = 8;

enum class Scaling {
  None,
  /// An f32 for each row: a token, or an output channel.
  Row,
  /// An f32 for each 128 columns of a token, or 128x128 weights.
  Block,
  /// An E8M0 byte for each 32 columns: 2^(byte - 127), and NaN for 255.
  Power,
  /// One of the layer's type for each group of columns.
  Group,
};

/// One side of a product.
struct OperandFormat {
  Coding coding = Coding::None;
  Scaling scaling = Scaling::None;
  /// The columns that share a scale, or 0 for all.
  int64_t reach = 0;

  bool isQuantised() const { return coding != Coding::None; }
  /// The types of its tensors, in a layer of that type.
  DataType codeType(DataType layer) const;
  DataType scaleType(DataType layer) const;
  /// The columns of those tensors, for that many numbers in a row.
  int64_t codeCols(int64_t cols) const { return cols / packingOf(coding); }
  int64_t scaleCols(int64_t cols) const;
  /// The rows of the scales of that many rows of weights.
  int64_t scaleRows(int64_t rows) const;
};

enum class Format {
  Plain,
  Fp8,
  Int8,
  Fp8Block,
  Mxfp8,
  Mxfp4,
  Mxfp4A8,
  Mxfp4A4,
  Int4,
  Int4G64,
  Int4G128,
  Fp8Fnuz,
  Fp8BlockFnuz,
};

/// Beside 16-bit activations, each weight times its scale is rounded to their
/// type before it is multiplied.
struct FormatSpec {
  Format format;
  /// As `--weights` takes it.
  std::string_view name;
  OperandFormat activations, weights;
};

std::span<const FormatSpec> allFormats();
/// In the order of Format.
std::vector<std::string> formatNames();
const FormatSpec &specOf(Format format);
inline std::string_view nameOf(Format format) { return specOf(format).name; }
std::optional<Format> parseFormat(std::string_view name);

/// Refuses a row length, of the parameter `name`, that a product of that format
/// cannot sum over.
void checkDepth(std::string_view name, int64_t depth, const FormatSpec &format);

/// The greatest magnitude of a coding that activations may have.
double greatestCode(Coding coding);
inline constexpr float leastScale = 1e-30F;

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_FORMAT_H
