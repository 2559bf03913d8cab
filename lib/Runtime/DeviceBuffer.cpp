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

/// Host bytes, and where they belong on the device.
template <typename Byte>
struct Piece {
  DeviceAddress address;
  std::span<Byte> bytes;

  DeviceAddress end() const { return address + bytes.size(); }
};

/// Each transfer waits for a GPU, and for its turn if that is shared. So pieces
/// that lie close together move as one, with what is between them.
template <typename Byte>
class Transfer {
public:
  void operator()(DeviceAddress address, std::span<Byte> bytes) {
    pieces.push_back({address, bytes});
  }

  /// Writes constant bytes, and reads others.
  void run(Device &device) {
    constexpr uint64_t mostBetween = 4 << 10, mostBytes = 4 << 20;
    std::ranges::sort(pieces, {}, &Piece<Byte>::address);
    for (auto first = pieces.begin(); first != pieces.end();) {
      auto last = first + 1;
      DeviceAddress end = first->end();
      for (; last != pieces.end() && last->address <= end + mostBetween &&
             last->end() <= first->address + mostBytes;
           ++last)
        end = std::max(end, last->end());
      move(device, {first, last}, end);
      first = last;
    }
  }

private:
  static constexpr bool writes = std::is_const_v<Byte>;

  static void move(Device &device, std::span<Piece<Byte>> near,
                   DeviceAddress end) {
    DeviceAddress start = near.front().address;
    if (near.size() == 1) {
      if constexpr (writes)
        return device.write(start, near.front().bytes);
      else
        return device.read(start, near.front().bytes);
    }
    std::vector<std::byte> whole(end - start);
    device.read(start, whole);
    for (const auto &[address, bytes] : near) {
      std::byte *held = &whole[address - start];
      if constexpr (writes)
        std::ranges::copy(bytes, held);
      else
        std::copy_n(held, bytes.size(), bytes.begin());
    }
    if (writes)
      device.write(start, whole);
  }

  std::vector<Piece<Byte>> pieces;
};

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
  Transfer<const std::byte> gaps;
  forEachGap(std::ref(gaps));
  gaps.run(device);
}

DeviceBuffer::~DeviceBuffer() {
  if (size != 0)
    device.free(start);
}

DeviceAddress DeviceBuffer::address() const {
  return start + rowOffsets.front();
}

void DeviceBuffer::write(std::span<const std::byte> from, int64_t offset) {
  Transfer<const std::byte> rows;
  forEachRow(from, offset, std::ref(rows));
  rows.run(device);
}

void DeviceBuffer::read(std::span<std::byte> to, int64_t offset) const {
  Transfer<std::byte> rows;
  forEachRow(to, offset, std::ref(rows));
  rows.run(device);
}

void DeviceBuffer::poison() {
  std::span<const std::byte> chunk = poisonBytes();
  for (int64_t offset = 0; offset < size; offset += std::ssize(chunk))
    write(chunk.first(std::min<size_t>(chunk.size(), size - offset)), offset);
}

void DeviceBuffer::checkGaps() const {
  std::vector<std::pair<DeviceAddress, std::vector<std::byte>>> found;
  Transfer<std::byte> gaps;
  forEachGap([&](DeviceAddress gap, std::span<const std::byte> expected) {
    gaps(gap, found.emplace_back(gap, expected.size()).second);
  });
  gaps.run(device);
  for (const auto &[gap, actual] : found)
    if (auto changed = std::ranges::mismatch(actual, poisonBytes()).in1;
        changed != actual.end())
      failCheck("the call wrote outside the elements of '", name, "', at byte ",
                static_cast<int64_t>(gap - address()) +
                    (changed - actual.begin()));
}

} // namespace kernelgen
