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
// An infinity or a NaN makes its scale NaN. A static scale is given, and codes
// that would pass `most` are clamped to it.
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

class Parameters;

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
  /// An E4M3 byte for each 16 columns, times an f32 for the whole matrix.
  Nested,
  /// One f32 for all activations, which comes with the weights.
  Static,
};

/// One side of a product.
struct OperandFormat {
  Coding coding = Coding::None;
  Scaling scaling = Scaling::None;
  /// The columns that share a scale, or 0 for all.
  int64_t reach = 0;
  /// Whether each scale has a zero point, which takes the place of I4's 8.
  bool hasZeroPoints = false;
  /// Whether its f32 scales are powers of two.
  bool roundsScales = false;

  bool isQuantised() const { return coding != Coding::None; }
  bool hasPowers() const { return roundsScales || scaling == Scaling::Power; }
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
  Fp8Static,
  Fp8BlockUe8m0,
  Fp8A16,
  Fp8BlockA16,
  Int8A16,
  Int8G128,
  Nvfp4,
  Int4Zeros,
  Int4G64Zeros,
  Int4G128Zeros,
};

struct FormatSpec {
  Format format;
  /// As `--weights` takes it. A format with zero points has the name of the one
  /// without.
  std::string_view name;
  OperandFormat activations, weights;

  /// Whether each weight times its scale is rounded to the layer's type before
  /// it is multiplied. Other scales multiply sums, in f32.
  bool roundsWeights() const {
    return !activations.isQuantised() && weights.reach &&
           weights.scaling != Scaling::Block;
  }
  /// Whether one operation can hand its quantised activations to another; and
  /// how they are then coded.
  bool canStoreActivations() const {
    return activations.isQuantised() && packingOf(activations.coding) == 1;
  }
  Coding storedCoding() const {
    return weights.coding == Coding::E4M3Fnuz ? weights.coding
                                              : activations.coding;
  }
  DataType storedType(DataType layer) const {
    return OperandFormat{storedCoding()}.codeType(layer);
  }
};

std::span<const FormatSpec> allFormats();
const FormatSpec &specOf(Format format);
inline std::string_view nameOf(Format format) { return specOf(format).name; }
std::optional<Format> parseFormat(std::string_view name);
/// Refuses a format that cannot have them.
Format withZeroPoints(Format format);

/// Adds `weights` and `zero_points`, which together set the format. With
/// `isAddedLater`, manifests hold `weights` only if it is not plain.
void addFormat(Parameters &list, Format &format, const DataType &layer,
               bool isAddedLater);

/// Refuses a row length, of the parameter `name`, that a product of that format
/// cannot sum over.
void checkDepth(std::string_view name, int64_t depth, const FormatSpec &format);

/// The greatest magnitude of a coding that activations may have.
double greatestCode(Coding coding);
inline constexpr float leastScale = 1e-30F;

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_FORMAT_H
