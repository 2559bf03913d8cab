//===- TestData.h - Seeded inputs -------------------------------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_TESTDATA_H
#define KERNELGEN_REFERENCE_TESTDATA_H

#include "kernelgen/Reference/Plain.h"
#include "kernelgen/Runtime/Invocation.h"

#include <cmath>
#include <random>

namespace kernelgen {

/// The standard's distributions differ between libraries; these do not.
class Random {
public:
  explicit Random(uint64_t seed) : engine(seed) {}

  /// From 0 to `bound` - 1.
  int64_t below(int64_t bound) { return engine() % bound; }

  float between(float low, float high) {
    return low + (high - low) * 0x1p-24F * below(1 << 24);
  }

  template <typename Element>
  void shuffle(std::span<Element> elements) {
    for (size_t left = elements.size(); left > 1; --left)
      std::swap(elements[left - 1], elements[below(left)]);
  }

private:
  std::mt19937_64 engine;
};

/// A matrix of any size in a few megabytes: each row is a different window on
/// one pool of random values. Gigabytes of weights then cost only their copy to
/// the device, and the reference reads them from the cache.
class RandomMatrix {
public:
  /// The values are uniform around 0, and exact in `type`.
  RandomMatrix(DataType type, int64_t rows, int64_t columns, double deviation,
               Random &random);
  /// Of any finite codes, as the numbers that they stand for.
  RandomMatrix(Coding coding, int64_t rows, int64_t columns, Random &random);
  /// Of scales from half of `middle` to twice that. U8 stands for E8M0.
  static RandomMatrix ofScales(DataType type, int64_t rows, int64_t columns,
                               double middle, Random &random);

  /// Of bytes from 0 to 15.
  static RandomMatrix ofZeroPoints(int64_t rows, int64_t columns,
                                   Random &random);

  double rootMeanSquare() const { return std::sqrt(meanSquare(values)); }

  Row row(int64_t index) const;
  /// It must not outlive the matrix.
  RowSource rows() const;

  /// Fills rows `first` to `first + count` of a tensor: each with the row of
  /// the same number, or with the one that `sourceOf` holds for it.
  void upload(DeviceBuffer &tensor, int64_t first, int64_t count,
              std::span<const int64_t> sourceOf = {}) const;

private:
  /// An element of the tensor holds `packing` values.
  RandomMatrix(int64_t rows, int64_t columns, int64_t elementBytes,
               int64_t packing);

  /// In elements of the tensor.
  int64_t startOf(int64_t index) const;

  int64_t columns;
  int64_t elementBytes;
  int64_t packing;
  int64_t windows;
  std::vector<float> values;
  std::vector<std::byte> encoded;
};

/// Weights in any format. Neighbouring scales differ, along rows and columns.
class RandomWeights {
public:
  /// The rows are those of that many `matrices`, one after the other.
  RandomWeights(const FormatSpec &format, DataType type, int64_t rows,
                int64_t columns, double deviation, Random &random,
                int64_t matrices = 1);

  /// Of activations, for a format that has one. It clamps a few of
  /// `unevenRows`.
  float staticScale() const { return inputScale; }

  /// As they are multiplied. It must not outlive the weights.
  RowSource rows() const;

  /// Fills those rows of the tensor `name`, and of all that go with it.
  void upload(Invocation &call, const std::string &name, int64_t first,
              int64_t count) const;

private:
  const FormatSpec &format;
  DataType type;
  int64_t rowCount, columns;
  RandomMatrix codes;
  std::optional<RandomMatrix> scales, zeros;
  std::vector<float> globalScales;
  float inputScale = 0;
};

/// Rows that are exact in `type` and have a deviation near 1. Each row, and
/// each run of 32 or 128 in it, has a size of its own, so they get unequal
/// scales.
std::vector<std::vector<float>> unevenRows(DataType type, int64_t rows,
                                           int64_t columns, Random &random);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_TESTDATA_H
