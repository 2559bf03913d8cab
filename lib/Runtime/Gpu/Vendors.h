//===- Vendors.h - What each vendor's device provides -----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_RUNTIME_GPU_VENDORS_H
#define KERNELGEN_LIB_RUNTIME_GPU_VENDORS_H

#include "kernelgen/Runtime/GpuQueue.h"
#include "kernelgen/Runtime/Survey.h"

namespace kernelgen {

/// What HIP and CUDA devices do alike.
class Gpu : public Device {
public:
  DeviceAddress allocate(std::string_view name, uint64_t bytes,
                         std::optional<DeviceAddress> place) final;

  std::unique_ptr<DeviceKernel> loadKernel(std::span<const std::byte> code,
                                           std::string_view name) final {
    return loadImage({name, code});
  }
  std::unique_ptr<DeviceKernel> loadImage(const KernelImage &) override = 0;

private:
  /// Memory with any contents.
  virtual DeviceAddress reserve(uint64_t bytes) = 0;
};

[[noreturn]] void failToLaunch(std::string_view kernel,
                               const LaunchShape &shape,
                               const std::string &reason);

/// Refuses an ordinal that is not below `count`.
void checkOrdinal(GpuApi api, int ordinal, int count);

GpuIdentity identifyHipDevice(int ordinal);
GpuIdentity identifyCudaDevice(int ordinal);

DriverSurvey surveyHip();
DriverSurvey surveyCuda();

std::unique_ptr<Device> openHipDevice(int ordinal);
std::unique_ptr<Device> openCudaDevice(int ordinal);

std::unique_ptr<GpuQueue> openHipQueue(int ordinal);
std::unique_ptr<GpuQueue> openCudaQueue(int ordinal);

} // namespace kernelgen

#endif // KERNELGEN_LIB_RUNTIME_GPU_VENDORS_H
