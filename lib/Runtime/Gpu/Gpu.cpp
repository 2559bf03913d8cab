//===- Gpu.cpp - Matching a bundle to a GPU -------------------------------===//

#include "CudaDriver.h"
#include "HipDriver.h"
#include "Vendors.h"

#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

namespace kernelgen {

DeviceAddress Gpu::allocate(std::string_view name, uint64_t bytes,
                            std::optional<DeviceAddress> place) {
  if (place)
    badInput("cannot place ", quote(name), "; only the emulator can");
  DeviceAddress address = 0;
  try {
    address = reserve(bytes);
    fill(address, std::byte{0}, bytes);
  } catch (const Error &error) {
    if (address != 0)
      free(address);
    internalError("cannot allocate ", bytes, " bytes for ", quote(name), ": ",
                  error.what());
  }
  return address;
}

void failToLaunch(std::string_view kernel, const LaunchShape &shape,
                  const std::string &reason) {
  internalError("cannot launch ", kernel, " with a grid of [",
                commaList(shape.grid), "], ", shape.block[0], " threads and ",
                shape.dynamicLdsBytes,
                " bytes of dynamic shared memory: ", reason);
}

GpuApi apiOf(const TargetSpec &target) {
  return target.arch.starts_with("sm_") ? GpuApi::Cuda : GpuApi::Hip;
}

void checkOrdinal(GpuApi api, int ordinal, int count) {
  if (ordinal < 0 || ordinal >= count)
    badInput("there is no ", gpuApiNames.nameOf(api), " device ", ordinal,
             "; this machine has ", count, ", counted from 0");
}

const TargetSpec &findTargetForGpu(std::span<const TargetSpec> targets,
                                   GpuApi api, int ordinal) {
  std::string refusal =
      "cannot run code for " + commaList(targets, &TargetSpec::targetId) + ": ";
  if (std::ranges::count(targets, api, apiOf) == 0)
    badInput(refusal, "it is for ", gpuApiNames.nameOf(apiOf(targets.front())),
             ", not ", gpuApiNames.nameOf(api));
  GpuIdentity gpu;
  try {
    gpu = api == GpuApi::Hip ? identifyHipDevice(ordinal)
                             : identifyCudaDevice(ordinal);
  } catch (const Error &error) {
    throw Error(error.kind(), refusal + error.what());
  }
  for (const TargetSpec &target : targets)
    if (runsOn(target.targetId, gpu.targetId))
      return target;
  badInput(refusal, gpuApiNames.nameOf(api), " device ", ordinal, " (",
           gpu.product, ") is ", gpu.targetId);
}

DriverSurvey surveyDriver(GpuApi api) {
  return api == GpuApi::Hip ? surveyHip() : surveyCuda();
}

std::vector<std::string> driverFiles(GpuApi api) {
  return api == GpuApi::Hip ? hip::libraryFiles() : cuda::libraryFiles();
}

std::unique_ptr<Device> openGpu(GpuApi api, int ordinal) {
  return api == GpuApi::Hip ? openHipDevice(ordinal) : openCudaDevice(ordinal);
}

std::unique_ptr<GpuQueue> openQueue(GpuApi api, int ordinal) {
  return api == GpuApi::Hip ? openHipQueue(ordinal) : openCudaQueue(ordinal);
}

} // namespace kernelgen
