//===- DeviceBuffer.h - A tensor's memory on a device -----------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_DEVICEBUFFER_H
#define KERNELGEN_RUNTIME_DEVICEBUFFER_H

#include "kernelgen/Runtime/Strides.h"

namespace kernelgen {

/// Repeated over outputs and the workspace before a run. It reads as NaN in
/// bf16, fp16 and f32, and as a far-off index (not -1, which has a meaning).
inline constexpr uint16_t poisonPattern = 0xffa5;

/// Device memory that is freed when this goes. Empty memory is null.
///
/// Its contents may lie in rows with gaps between them. Every size and offset
/// here counts the contents alone, as if they were contiguous.
class DeviceBuffer {
public:
  DeviceBuffer(Device &device, std::string_view name, int64_t bytes,
               std::optional<DeviceAddress> place = std::nullopt);
  /// Poisons the gaps, and whatever comes before the first element.
  DeviceBuffer(Device &device, const TensorSpec &tensor,
               std::span<const int64_t> shape, const TensorLayout &layout,
               std::optional<DeviceAddress> place = std::nullopt);
  DeviceBuffer(const DeviceBuffer &) = delete;
  DeviceBuffer &operator=(const DeviceBuffer &) = delete;
  ~DeviceBuffer();

  /// Of the first element.
  DeviceAddress address() const;
  int64_t bytes() const { return size; }

  void write(std::span<const std::byte> from, int64_t offset = 0);
  void read(std::span<std::byte> to, int64_t offset = 0) const;
  void poison();

  /// Throws CheckFailed if a gap has lost its poison.
  void checkGaps() const;

  template <typename Element>
  std::vector<Element> readAll() const {
    std::vector<Element> elements(size / sizeof(Element));
    read(std::as_writable_bytes(std::span(elements)));
    return elements;
  }

private:
  template <typename Byte, typename Visit>
  void forEachRow(std::span<Byte> bytes, int64_t offset, Visit visit) const;
  template <typename Visit>
  void forEachGap(Visit visit) const;

  Device &device;
  std::string name;
  int64_t size;
  DeviceAddress start = 0;
  int64_t rowBytes;
  /// From `start`, in bytes.
  std::vector<int64_t> rowOffsets{0};
};

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_DEVICEBUFFER_H
