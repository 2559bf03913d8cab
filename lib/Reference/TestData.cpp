//===- TestData.cpp - Seeded inputs ---------------------------------------===//

#include "kernelgen/Reference/TestData.h"

#include "kernelgen/Reference/Trial.h"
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

/// Half of all fp8 codes are large, so that many terms matter to each sum.
uint8_t randomCode(Coding coding, Random &random) {
  for (;;) {
    uint8_t bits = random.below(packingOf(coding) > 1 ? 16 : 256);
    if ((coding == Coding::E4M3 || coding == Coding::E4M3Fnuz) &&
        random.below(2) == 0)
      bits |= 0x60;
    if (!std::isnan(decodeCode(coding, bits)))
      return bits;
  }
}

/// From a half to 2.
float randomGain(Random &random) { return std::exp2(random.between(-1, 1)); }

} // namespace

RandomMatrix::RandomMatrix(int64_t rows, int64_t columns, int64_t elementBytes,
                           int64_t packing)
    : columns(columns), elementBytes(elementBytes), packing(packing),
      windows(rows <= fewWindows ? fewWindows : manyWindows),
      values(windows * packing + columns),
      encoded(values.size() / packing * elementBytes) {}

RandomMatrix::RandomMatrix(DataType type, int64_t rows, int64_t columns,
                           double deviation, Random &random)
    : RandomMatrix(rows, columns, bytesOf(type), 1) {
  auto limit = static_cast<float>(deviation * std::numbers::sqrt3);
  for (float &value : values)
    value = roundTo(type, random.between(-limit, limit));
  encodeFloats(type, values, encoded);
}

RandomMatrix::RandomMatrix(Coding coding, int64_t rows, int64_t columns,
                           Random &random)
    : RandomMatrix(rows, columns, 1, packingOf(coding)) {
  for (size_t i = 0; i < values.size(); ++i) {
    uint8_t bits = randomCode(coding, random);
    values[i] = decodeCode(coding, bits);
    encoded[i / packing] |= std::byte{bits} << 4 * (i % packing);
  }
}

RandomMatrix RandomMatrix::ofScales(DataType type, int64_t rows,
                                    int64_t columns, double middle,
                                    Random &random) {
  RandomMatrix scales(rows, columns, bytesOf(type), 1);
  if (isFloat(type)) {
    for (float &value : scales.values)
      value = roundTo(type, middle * randomGain(random));
    encodeFloats(type, scales.values, scales.encoded);
    return scales;
  }
  if (type == DataType::F8E4M3) {
    for (size_t i = 0; i < scales.values.size(); ++i) {
      uint8_t bits = nearestByte(Coding::E4M3, middle * randomGain(random));
      scales.values[i] = decodeCode(Coding::E4M3, bits);
      scales.encoded[i] = std::byte{bits};
    }
    return scales;
  }
  int64_t least = std::lround(std::log2(middle / decodePower(0))) - 1;
  for (size_t i = 0; i < scales.values.size(); ++i) {
    uint8_t bits = least + random.below(3);
    scales.values[i] = decodePower(bits);
    scales.encoded[i] = std::byte{bits};
  }
  return scales;
}

RandomMatrix RandomMatrix::ofZeroPoints(int64_t rows, int64_t columns,
                                        Random &random) {
  RandomMatrix zeros(rows, columns, 1, 1);
  for (size_t i = 0; i < zeros.values.size(); ++i) {
    uint8_t zero = random.below(16);
    zeros.values[i] = zero;
    zeros.encoded[i] = std::byte{zero};
  }
  return zeros;
}

int64_t RandomMatrix::startOf(int64_t index) const {
  return index * windowStride % windows;
}

Row RandomMatrix::row(int64_t index) const {
  return Row(values).subspan(startOf(index) * packing, columns);
}

RowSource RandomMatrix::rows() const {
  return [this](int64_t index) { return row(index); };
}

void RandomMatrix::upload(DeviceBuffer &tensor, int64_t first, int64_t count,
                          std::span<const int64_t> sourceOf) const {
  int64_t rowBytes = columns / packing * elementBytes;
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

RandomWeights::RandomWeights(const FormatSpec &format, DataType type,
                             int64_t rows, int64_t columns, double deviation,
                             Random &random, int64_t matrices)
    : format(format), type(type), rowCount(rows), columns(columns),
      codes(format.weights.isQuantised()
                ? RandomMatrix(format.weights.coding, rows, columns, random)
                : RandomMatrix(type, rows, columns, deviation, random)) {
  const OperandFormat &side = format.weights;
  if (!side.isQuantised())
    return;
  double middle = deviation / codes.rootMeanSquare();
  if (side.scaling == Scaling::Nested) {
    constexpr double usualByte = 100;
    for (int64_t matrix = 0; matrix < matrices; ++matrix)
      globalScales.push_back(middle / usualByte * randomGain(random));
    middle = usualByte;
  }
  scales = RandomMatrix::ofScales(side.scaleType(type), side.scaleRows(rows),
                                  side.scaleCols(columns), middle, random);
  if (side.hasZeroPoints)
    zeros = RandomMatrix::ofZeroPoints(rows, side.scaleCols(columns), random);
  if (format.activations.scaling == Scaling::Static)
    inputScale = random.between(3, 5) / greatestCode(Coding::E4M3);
}

RowSource RandomWeights::rows() const {
  if (!scales)
    return codes.rows();
  return [this, row = std::vector<float>(columns),
          bytes = std::vector<std::byte>(columns * bytesOf(type))](
             int64_t index) mutable {
    std::ranges::copy(codes.row(index), row.begin());
    if (zeros) {
      Row points = zeros->row(index);
      for (int64_t i = 0; i < columns; ++i)
        row[i] += 8 - points[i / format.weights.reach];
    }
    applyScales(row, scales->row(format.weights.scaleRows(index + 1) - 1), row);
    if (format.roundsWeights()) {
      encodeFloats(type, row, bytes);
      decodeFloats(type, bytes, row);
    }
    if (!globalScales.empty())
      applyScales(
          row,
          Row(globalScales).subspan(index * globalScales.size() / rowCount, 1),
          row);
    return Row(row);
  };
}

void RandomWeights::upload(Invocation &call, const std::string &name,
                           int64_t first, int64_t count) const {
  const OperandFormat &side = format.weights;
  checkBytes(call, name,
             rowCount * side.codeCols(columns) * bytesOf(side.codeType(type)));
  codes.upload(call.buffer(name), first, count);
  if (!scales)
    return;
  checkBytes(call, name + "_scale",
             side.scaleRows(rowCount) * side.scaleCols(columns) *
                 bytesOf(side.scaleType(type)));
  scales->upload(call.buffer(name + "_scale"), side.scaleRows(first),
                 side.scaleRows(count));
  if (zeros) {
    checkBytes(call, name + "_zero", rowCount * side.scaleCols(columns));
    zeros->upload(call.buffer(name + "_zero"), first, count);
  }
  if (!globalScales.empty())
    writeAll<float>(call, name + "_global_scale", globalScales);
  if (inputScale != 0)
    writeAll(call, name + "_input_scale", std::span(&inputScale, 1));
}

std::vector<std::vector<float>> unevenRows(DataType type, int64_t rows,
                                           int64_t columns, Random &random) {
  RandomMatrix noise(type, rows, columns, 0.7, random);
  std::vector<std::vector<float>> made(rows);
  for (int64_t index = 0; index < rows; ++index) {
    float whole = randomGain(random), wide = 1, narrow = 1;
    for (float value : noise.row(index)) {
      if (made[index].size() % 128 == 0)
        wide = randomGain(random);
      if (made[index].size() % 32 == 0)
        narrow = randomGain(random);
      made[index].push_back(roundTo(type, value * whole * wide * narrow));
    }
  }
  return made;
}

} // namespace kernelgen
