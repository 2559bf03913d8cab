//===- TestData.cpp - Seeded inputs ---------------------------------------===//

#include "kernelgen/Reference/TestData.h"

#include "kernelgen/Support/Floats.h"

#include <numbers>

namespace kernelgen {
namespace {

/// Primes, so that rows a power of two apart, as a wrapped offset would mix
/// them up, never share a window.
constexpr int64_t fewWindows = 8191;
constexpr int64_t manyWindows = 1048573;
/// Keeps neighbouring rows from being small shifts of each other.
constexpr int64_t windowStride = 104729;

constexpr size_t uploadChunkBytes = 1 << 18;

} // namespace

RandomMatrix::RandomMatrix(DataType type, int64_t rows, int64_t columns,
                           double deviation, Random &random)
    : columns(columns), elementBytes(bytesOf(type)),
      windows(rows <= fewWindows ? fewWindows : manyWindows),
      values(windows + columns), encoded(values.size() * elementBytes) {
  auto limit = static_cast<float>(deviation * std::numbers::sqrt3);
  for (float &value : values)
    value = roundTo(type, random.between(-limit, limit));
  encodeFloats(type, values, encoded);
}

int64_t RandomMatrix::startOf(int64_t index) const {
  return index * windowStride % windows;
}

Row RandomMatrix::row(int64_t index) const {
  return Row(values).subspan(startOf(index), columns);
}

RowSource RandomMatrix::rows() const {
  return [this](int64_t index) { return row(index); };
}

void RandomMatrix::upload(DeviceBuffer &tensor, int64_t first, int64_t count,
                          std::span<const int64_t> sourceOf) const {
  int64_t rowBytes = columns * elementBytes;
  int64_t offset = first * rowBytes;
  std::vector<std::byte> chunk;
  for (int64_t index = first; index < first + count; ++index) {
    auto start =
        encoded.begin() +
        startOf(sourceOf.empty() ? index : sourceOf[index]) * elementBytes;
    chunk.insert(chunk.end(), start, start + rowBytes);
    if (chunk.size() >= uploadChunkBytes || index + 1 == first + count) {
      tensor.write(chunk, offset);
      offset += std::ssize(chunk);
      chunk.clear();
    }
  }
}

} // namespace kernelgen
