//===- Device.h - Something that runs kernels -------------------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_DEVICE_H
#define KERNELGEN_RUNTIME_DEVICE_H

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace kernelgen {

using DeviceAddress = uint64_t;
/// A hipStream_t or a CUstream. Null is the default stream.
using Stream = void *;

struct LaunchShape {
  /// Counts workgroups. No extent is zero.
  std::array<uint32_t, 3> grid{1, 1, 1};
  std::array<uint32_t, 3> block{1, 1, 1};
  uint32_t dynamicLdsBytes = 0;
  Stream stream = nullptr;
};

/// The defaults are what every supported GPU allows.
struct DeviceLimits {
  /// Workgroups along each axis.
  std::array<int64_t, 3> grid{INT32_MAX, UINT16_MAX, UINT16_MAX};
  /// A dispatch packet counts the threads along an axis in 32 bits.
  int64_t threadsAlongAxis = UINT32_MAX;
};

/// A kernel of a bundle. KernelSpec explains the fields.
struct KernelImage {
  std::string_view name;
  std::span<const std::byte> code;
  std::span<const std::byte> cubin;
  uint32_t dynamicSharedBytes = 0;
  bool awaitsPrevious = false;
};

/// A TensorMapSpec with the values of one call. No extent is zero.
struct TensorMap {
  static constexpr size_t maxRank = 5;
  struct alignas(64) Encoded {
    std::array<std::byte, 128> bytes{};
  };

  DeviceAddress address = 0;
  uint32_t elementBytes = 0;
  uint32_t swizzleBytes = 0;
  uint32_t rank = 0;
  std::array<uint64_t, maxRank> extents{};
  std::array<uint64_t, maxRank - 1> strides{};
  std::array<uint32_t, maxRank> box{};
};

/// The bytes in each of a kernel's parameters.
using ParameterSizes = std::vector<size_t>;

/// Arguments are packed in order, each at a multiple of this.
constexpr size_t parameterAlignment(size_t bytes) {
  return std::min(bytes, alignof(TensorMap::Encoded));
}

/// A kernel that is ready to run. It must not outlive its device.
class DeviceKernel {
public:
  virtual ~DeviceKernel() = default;

  /// What the code takes, where a launch would not check it.
  virtual std::optional<ParameterSizes> parameters() const { return {}; }

  /// `arguments` is the explicit part of the kernel argument segment.
  virtual void launch(const LaunchShape &shape,
                      std::span<const std::byte> arguments) = 0;
};

/// A GPU or the emulator. Every failure is an Error.
class Device {
public:
  virtual ~Device() = default;

  virtual DeviceLimits limits() const { return {}; }

  /// Compute units or multiprocessors. The emulator can be any processor, and
  /// answers for the product that `arch` is found in.
  virtual int64_t unitCount(std::string_view arch) const = 0;

  /// Allocates zeroed memory, aligned to 256 bytes unless placed. `name` is for
  /// messages. Only the emulator honours `place`; there, pages that are never
  /// written cost nothing.
  virtual DeviceAddress allocate(std::string_view name, uint64_t bytes,
                                 std::optional<DeviceAddress> place) = 0;
  /// Destructors call this, so a GPU reports no failure.
  virtual void free(DeviceAddress address) = 0;

  virtual void write(DeviceAddress to, std::span<const std::byte> from) = 0;
  virtual void read(DeviceAddress from, std::span<std::byte> to) = 0;
  virtual void fill(DeviceAddress to, std::byte value, uint64_t bytes) = 0;
  /// Waits for every launch, and reports any that faulted.
  virtual void synchronize() {}

  virtual std::unique_ptr<DeviceKernel>
  loadKernel(std::span<const std::byte> codeObject, std::string_view name) = 0;
  /// For a device that needs more of a kernel than its code.
  virtual std::unique_ptr<DeviceKernel> loadImage(const KernelImage &image);

  /// `name` is for messages. Only NVIDIA's GPUs have such maps.
  virtual TensorMap::Encoded encode(const TensorMap &map,
                                    std::string_view name) const;
};

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_DEVICE_H
