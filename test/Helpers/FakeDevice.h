//===- FakeDevice.h - A device whose kernels are C++ ------------*- C++ -*-===//

#ifndef KERNELGEN_TEST_HELPERS_FAKEDEVICE_H
#define KERNELGEN_TEST_HELPERS_FAKEDEVICE_H

#include "Helpers/Helpers.h"
#include "kernelgen/Runtime/Program.h"

#include <bit>

namespace kernelgen {

/// Its addresses are the host's, and every launch calls `onLaunch`.
class FakeDevice : public Device {
public:
  using Handler =
      std::function<void(const std::string &kernel, const LaunchShape &,
                         std::span<const std::byte> arguments)>;
  Handler onLaunch;

  size_t liveAllocations() const { return memory.size(); }

  int64_t unitCount(std::string_view arch) const override { return 7; }
  DeviceAddress allocate(std::string_view name, uint64_t bytes,
                         std::optional<DeviceAddress> place) override;
  void free(DeviceAddress address) override;
  void write(DeviceAddress to, std::span<const std::byte> from) override;
  void read(DeviceAddress from, std::span<std::byte> to) override;
  void fill(DeviceAddress to, std::byte value, uint64_t bytes) override;
  std::unique_ptr<DeviceKernel>
  loadKernel(std::span<const std::byte> codeObject,
             std::string_view name) override;

private:
  /// Throws unless the range lies in one allocation.
  std::byte *locate(DeviceAddress address, uint64_t bytes);

  std::map<DeviceAddress, std::vector<std::byte>, std::greater<>> memory;
};

template <typename Value>
Value argumentAt(std::span<const std::byte> arguments, size_t offset) {
  std::array<std::byte, sizeof(Value)> bytes{};
  std::ranges::copy(arguments.subspan(offset, bytes.size()), bytes.begin());
  return std::bit_cast<Value>(bytes);
}

TensorSpec makeTensor(const std::string &name, TensorRole role, DataType type,
                      const std::vector<std::string> &shape);

/// A target, gfx942, with the given sizes and plans and the kernels they
/// launch.
TargetSpec makeTarget(std::vector<SizeSpec> sizes, std::vector<Plan> plans);

/// A code object for each kernel, holding only its name.
BundleFiles fakeCodeObjects(const Manifest &manifest);

/// A manifest written as a bundle, opened, and loaded on a fake device.
struct FakeProgram {
  explicit FakeProgram(const Manifest &manifest);

  Bundle bundle;
  FakeDevice device;
  Program program;
};

} // namespace kernelgen

#endif // KERNELGEN_TEST_HELPERS_FAKEDEVICE_H
