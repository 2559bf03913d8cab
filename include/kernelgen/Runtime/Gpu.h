//===- Gpu.h - Real devices, through HIP or CUDA ----------------*- C++ -*-===//
//
// Each vendor's library is opened when it is first asked for, so that one build
// serves every machine.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_RUNTIME_GPU_H
#define KERNELGEN_RUNTIME_GPU_H

#include "kernelgen/Runtime/Device.h"
#include "kernelgen/Runtime/Manifest.h"
#include "kernelgen/Support/Names.h"

namespace kernelgen {

enum class GpuApi { Hip, Cuda };
inline constexpr EnumNames<GpuApi, 2> gpuApiNames{{"hip", "cuda"}};

GpuApi apiOf(const TargetSpec &target);

/// The first of `targets` that the GPU can run. It starts nothing on the GPU.
/// A missing driver is an Internal error, and a GPU that fits none is BadInput.
const TargetSpec &findTargetForGpu(std::span<const TargetSpec> targets,
                                   GpuApi api, int ordinal);

/// Any thread may use the device, and its current device is left as it was.
std::unique_ptr<Device> openGpu(GpuApi api, int ordinal);

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_GPU_H
