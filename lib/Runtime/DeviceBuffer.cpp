//===- DeviceBuffer.cpp - A tensor's memory on a device -------------------===//

#include "kernelgen/Runtime/DeviceBuffer.h"

#include "kernelgen/Support/Error.h"

#include <algorithm>
#include <functional>

namespace kernelgen {
namespace {

/// A longer gap is watched only this far from each end, so that a stride of
/// gigabytes costs the emulator nothing.
constexpr int64_t watchedGapBytes = 1 << 16;

std::span<const std::byte> poisonBytes() {
  static const std::vector<uint16_t> pattern(1 << 18, poisonPattern);
  return std::as_bytes(std::span(pattern));
}

} // namespace

template <typename Byte, typename Visit>
void DeviceBuffer::forEachRow(std::span<Byte> bytes, int64_t offset,
                              Visit visit) const {
  if (!bytes.empty() && (offset < 0 || offset + std::ssize(bytes) > size))
    internalError("bytes ", offset, " to ", offset + bytes.size(),
                  " are outside '", name, "', which has ", size);
  while (!bytes.empty()) {
    int64_t within = offset % rowBytes;
    int64_t count = std::min<int64_t>(rowBytes - within, bytes.size());
    visit(start + rowOffsets[offset / rowBytes] + within, bytes.first(count));
    bytes = bytes.subspan(count);
    offset += count;
  }
}

template <typename Visit>
void DeviceBuffer::forEachGap(Visit visit) const {
  std::vector<int64_t> rows = rowOffsets;
  std::ranges::sort(rows);
  int64_t end = 0;
  for (int64_t row : rows) {
    int64_t head = std::min(row - end, watchedGapBytes);
    int64_t tail = std::min(row - end - head, watchedGapBytes);
    if (head > 0)
      visit(start + end, poisonBytes().first(head));
    if (tail > 0)
      visit(start + row - tail, poisonBytes().first(tail));
    end = row + rowBytes;
  }
}

DeviceBuffer::DeviceBuffer(Device &device, std::string_view name, int64_t bytes,
                           std::optional<DeviceAddress> place)
    : device(device), name(name), size(bytes), rowBytes(bytes) {
  if (bytes != 0)
    start = device.allocate(name, bytes, place);
}

DeviceBuffer::DeviceBuffer(Device &device, const TensorSpec &tensor,
                           std::span<const int64_t> shape,
                           const TensorLayout &layout,
                           std::optional<DeviceAddress> place)
    : DeviceBuffer(device, tensor.name, 0) {
  Footprint footprint =
      footprintOf(tensor, {tensor.type, shape, 0, layout.strides});
  if (footprint.bytes == 0)
    return;
  // The inner axes that are contiguous make up one row.
  int64_t elementBytes = bytesOf(tensor.type);
  size_t outer = shape.size();
  rowBytes = elementBytes;
  while (outer > 0 && (shape[outer - 1] == 1 ||
                       footprint.strides[outer - 1] * elementBytes == rowBytes))
    rowBytes *= shape[--outer];
  rowOffsets = {layout.offset * elementBytes};
  for (size_t axis = 0; axis < outer; ++axis) {
    std::vector<int64_t> offsets;
    for (int64_t base : rowOffsets)
      for (int64_t index = 0; index < shape[axis]; ++index)
        offsets.push_back(base +
                          index * footprint.strides[axis] * elementBytes);
    rowOffsets = std::move(offsets);
  }
  start = device.allocate(name, rowOffsets.front() + footprint.bytes, place);
  size = rowBytes * std::ssize(rowOffsets);
  forEachGap(std::bind_front(&Device::write, &device));
}

DeviceBuffer::~DeviceBuffer() {
  if (size != 0)
    device.free(start);
}

DeviceAddress DeviceBuffer::address() const {
  return start + rowOffsets.front();
}

void DeviceBuffer::write(std::span<const std::byte> from, int64_t offset) {
  forEachRow(from, offset, std::bind_front(&Device::write, &device));
}

void DeviceBuffer::read(std::span<std::byte> to, int64_t offset) const {
  forEachRow(to, offset, std::bind_front(&Device::read, &device));
}

void DeviceBuffer::poison() {
  std::span<const std::byte> chunk = poisonBytes();
  for (int64_t offset = 0; offset < size; offset += std::ssize(chunk))
    write(chunk.first(std::min<size_t>(chunk.size(), size - offset)), offset);
}

void DeviceBuffer::checkGaps() const {
  forEachGap([&](DeviceAddress gap, std::span<const std::byte> expected) {
    std::vector<std::byte> actual(expected.size());
    device.read(gap, actual);
    auto changed = std::ranges::mismatch(actual, expected).in1;
    if (changed != actual.end())
      failCheck("the call wrote outside the elements of '", name, "', at byte ",
                static_cast<int64_t>(gap - address()) +
                    (changed - actual.begin()));
  });
}

} // namespace kernelgen
