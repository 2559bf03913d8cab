//===- Trial.cpp - Filling, running and judging one call ------------------===//

#include "kernelgen/Reference/Trial.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Math.h"

#include <numeric>

namespace kernelgen {

/// Rows move in chunks, since each transfer waits for a GPU.
constexpr int64_t chunkBytes = 1 << 20;

RowSample::RowSample(int64_t rows, int64_t flopsPerRow, Random &random)
    : sourceOf(rows) {
  constexpr int64_t referenceFlops = 2'000'000'000;
  constexpr int64_t leastRows = 16;
  distinct = std::min(
      rows,
      std::max(referenceFlops / std::max<int64_t>(flopsPerRow, 1), leastRows));
  for (int64_t row = 0; row < rows; ++row)
    sourceOf[row] = row < distinct ? row : random.below(distinct);
}

void writeSample(Invocation &call, std::string_view name, DataType type,
                 int64_t columns, const RowSample &sample,
                 const std::vector<std::vector<float>> &rows) {
  writeRows(call, name, type, std::ssize(sample.sourceOf), columns,
            [&](int64_t row) { return rows[sample.sourceOf[row]]; });
}

bool runCall(Invocation &call, Verdict &verdict) {
  try {
    call.run();
  } catch (const Error &error) {
    if (error.kind() != ErrorKind::CheckFailed)
      throw;
    verdict.fail(error.what());
  }
  return verdict.passed();
}

void checkBytes(Invocation &call, std::string_view name, int64_t bytes) {
  if (call.buffer(name).bytes() != bytes)
    badInput("with ", call.sizes().str(), ", the manifest gives '", name, "' ",
             call.buffer(name).bytes(), " bytes, but its problem needs ",
             bytes);
}

void writeRows(Invocation &call, std::string_view name, DataType type,
               int64_t rows, int64_t columns,
               const std::function<std::vector<float>(int64_t)> &make) {
  int64_t rowBytes = columns * bytesOf(type);
  checkBytes(call, name, rows * rowBytes);
  int64_t chunkRows = divideUp(chunkBytes, rowBytes);
  std::vector<std::byte> chunk;
  for (int64_t first = 0; first < rows; first += chunkRows) {
    int64_t count = std::min(chunkRows, rows - first);
    chunk.resize(count * rowBytes);
    for (int64_t row = 0; row < count; ++row)
      encodeFloats(type, make(first + row),
                   std::span(chunk).subspan(row * rowBytes, rowBytes));
    call.buffer(name).write(chunk, first * rowBytes);
  }
}

bool hasShortFp8Sums(const Program &program) {
  return program.dispatcher().target().arch.starts_with("sm_");
}

void judgeRows(Invocation &call, const FloatOutput &output,
               const std::function<std::vector<float>(int64_t)> &expectedRow,
               Verdict &verdict) {
  const DeviceBuffer &buffer = call.buffer(output.name);
  int64_t rowBytes = output.columns * bytesOf(output.type);
  int64_t rows = buffer.bytes() / rowBytes;
  int64_t chunkRows = divideUp(chunkBytes, rowBytes);
  std::vector<std::byte> chunk;
  for (int64_t row = 0; row < rows; ++row) {
    if (row % chunkRows == 0) {
      chunk.resize(std::min(chunkRows, rows - row) * rowBytes);
      buffer.read(chunk, row * rowBytes);
    }
    verdict.judgeRow(
        output.name, row, output.type,
        std::span(chunk).subspan(row % chunkRows * rowBytes, rowBytes),
        expectedRow(row), output.tolerance, output.leastScale,
        output.doubt(row));
  }
}

TensorLayout layOut(DataType type, std::span<const int64_t> shape,
                    Spacing spacing, int64_t variety) {
  if (spacing == Spacing::Dense)
    return {};
  std::vector<size_t> inwardOut(shape.size() - 1);
  std::iota(inwardOut.rbegin(), inwardOut.rend(), 0);
  if (variety % 2 == 1 && inwardOut.size() > 1)
    std::swap(inwardOut[0], inwardOut[1]);

  TensorLayout layout{std::vector<int64_t>(shape.size(), 1),
                      spacing == Spacing::Unaligned};
  int64_t granule = maxAlignment / bytesOf(type), length = shape.back();
  for (size_t axis : inwardOut) {
    layout.strides[axis] =
        roundUp(length, granule) + granule * (1 + variety) + layout.offset;
    length = layout.strides[axis] * (shape[axis] + 1);
  }
  return layout;
}

} // namespace kernelgen
