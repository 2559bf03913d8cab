//===- TestData.h - Seeded inputs -------------------------------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_TESTDATA_H
#define KERNELGEN_REFERENCE_TESTDATA_H

#include "kernelgen/Reference/PlainKernels.h"
#include "kernelgen/Runtime/Invocation.h"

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

  Row row(int64_t index) const;
  /// It must not outlive the matrix.
  RowSource rows() const;

  /// Fills rows `first` to `first + count` of a tensor: each with the row of
  /// the same number, or with the one that `sourceOf` holds for it.
  void upload(DeviceBuffer &tensor, int64_t first, int64_t count,
              std::span<const int64_t> sourceOf = {}) const;

private:
  int64_t startOf(int64_t index) const;

  int64_t columns;
  int64_t elementBytes;
  int64_t windows;
  std::vector<float> values;
  std::vector<std::byte> encoded;
};

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_TESTDATA_H
