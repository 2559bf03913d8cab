//===- IdleDevice.h - A device whose kernels do nothing ---------*- C++ -*-===//

#ifndef KERNELGEN_PYTHON_NATIVE_IDLEDEVICE_H
#define KERNELGEN_PYTHON_NATIVE_IDLEDEVICE_H

#include "kernelgen/Runtime/Device.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen::python {

/// For timing all of a call but the driver's part. It has no memory.
class IdleDevice : public Device {
public:
  explicit IdleDevice(int64_t units) : units(units) {}

  int64_t unitCount(std::string_view) const override { return units; }

  std::unique_ptr<DeviceKernel> loadKernel(std::span<const std::byte>,
                                           std::string_view) override {
    return std::make_unique<IdleKernel>();
  }

  DeviceAddress allocate(std::string_view, uint64_t,
                         std::optional<DeviceAddress>) override {
    refuse();
  }
  void free(DeviceAddress) override {}
  void write(DeviceAddress, std::span<const std::byte>) override { refuse(); }
  void read(DeviceAddress, std::span<std::byte>) override { refuse(); }
  void fill(DeviceAddress, std::byte, uint64_t) override { refuse(); }

private:
  struct IdleKernel : DeviceKernel {
    void launch(const LaunchShape &, std::span<const std::byte>) override {}
  };

  [[noreturn]] static void refuse() {
    internalError("an idle device has no memory");
  }

  int64_t units;
};

} // namespace kernelgen::python

#endif // KERNELGEN_PYTHON_NATIVE_IDLEDEVICE_H
