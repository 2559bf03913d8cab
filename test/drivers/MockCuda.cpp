//===- MockCuda.cpp - A CUDA driver that records its calls ----------------===//

#include "MockCuda.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <span>

using namespace kernelgen;
using namespace kernelgen::mock;

namespace {

struct MockFunction {
  std::string name;
  bool loaded = false;
  unsigned sharedLimit = 48 << 10;
};
using MockModule = std::list<MockFunction>;

CudaMachine machine;
Faults faults;

template <typename Body>
int serve(const char *function, Body body) {
  if (faults.strikes(function))
    return Unknown;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return Success;
  } else {
    return body();
  }
}

template <typename Body>
int serveInContext(const char *function, Body body) {
  return machine.pushedContexts > 0 ? serve(function, body) : InvalidContext;
}

} // namespace

CudaMachine &mock::cudaMachine() { return machine; }
Faults &mock::cudaFaults() { return faults; }

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuGetErrorName(int status, const char **name) {
  *name = status == InvalidValue ? "CUDA_ERROR_INVALID_VALUE" : nullptr;
  return *name ? Success : InvalidValue;
}

int cuInit(unsigned) {
  return serve(__func__, [] {});
}

int cuDriverGetVersion(int *version) {
  return serve(__func__, [&] { *version = 12040; });
}

int cuDeviceGetCount(int *count) {
  return serve(__func__, [&] { *count = 1; });
}

int cuDeviceGet(int *device, int ordinal) {
  return serve(__func__, [&] { *device = ordinal; });
}

int cuDeviceGetName(char *name, int length, int) {
  return serve(__func__, [&] { std::strncpy(name, "Mock GPU", length); });
}

int cuDeviceGetAttribute(int *value, cuda::DeviceAttribute attribute, int) {
  return serve(__func__, [&] {
    *value = attribute == cuda::MultiprocessorCount ? 132
             : attribute == cuda::CapabilityMajor   ? machine.major
                                                    : 0;
  });
}

int cuDevicePrimaryCtxRetain(void **context, int) {
  return serve(__func__, [&] {
    *context = &machine;
    ++machine.contexts;
  });
}

int cuDevicePrimaryCtxRelease_v2(int) {
  return serve(__func__, [] { --machine.contexts; });
}

int cuCtxPushCurrent_v2(void *) {
  return serve(__func__, [] { ++machine.pushedContexts; });
}

int cuCtxPopCurrent_v2(void **) {
  return serveInContext(__func__, [] { --machine.pushedContexts; });
}

// The C API must never call these.
int cuCtxSynchronize() { return CaptureUnsupported; }
int cuMemAlloc_v2() { return CaptureUnsupported; }
int cuMemFree_v2() { return CaptureUnsupported; }
int cuMemcpyHtoD_v2() { return CaptureUnsupported; }
int cuMemcpyDtoH_v2() { return CaptureUnsupported; }
int cuMemsetD8_v2() { return CaptureUnsupported; }
int cuMemsetD8Async() { return CaptureUnsupported; }
int cuMemcpyDtoDAsync_v2() { return CaptureUnsupported; }
int cuStreamCreate() { return CaptureUnsupported; }
int cuStreamDestroy_v2() { return CaptureUnsupported; }
int cuStreamBeginCapture_v2() { return CaptureUnsupported; }
int cuStreamEndCapture() { return CaptureUnsupported; }
int cuEventCreate() { return CaptureUnsupported; }
int cuEventDestroy_v2() { return CaptureUnsupported; }
int cuEventRecord() { return CaptureUnsupported; }
int cuEventElapsedTime() { return CaptureUnsupported; }
int cuGraphInstantiateWithFlags() { return CaptureUnsupported; }
int cuGraphLaunch() { return CaptureUnsupported; }
int cuGraphDestroy() { return CaptureUnsupported; }
int cuGraphExecDestroy() { return CaptureUnsupported; }

int cuModuleLoadDataEx(MockModule **module, const char *image, unsigned count,
                       cuda::JitOption *options, void **values) {
  return serveInContext(__func__, [&] {
    if (std::strstr(image, machine.refused.c_str())) {
      if (count == 2 && options[0] == cuda::ErrorLog)
        std::strncpy(static_cast<char *>(values[0]), "Unsupported .version",
                     reinterpret_cast<size_t>(values[1]));
      return InvalidImage;
    }
    machine.loadedImages.emplace_back(image);
    *module = new MockModule;
    ++machine.modules;
    return Success;
  });
}

int cuModuleUnload(MockModule *module) {
  return serveInContext(__func__, [&] {
    delete module;
    --machine.modules;
  });
}

int cuModuleGetFunction(MockFunction **function, MockModule *module,
                        const char *name) {
  return serveInContext(__func__, [&] {
    *function = &module->emplace_back(MockFunction{name});
    return machine.kernels.contains(name) ? Success : NotFound;
  });
}

int cuFuncLoad(MockFunction *function) {
  return serveInContext(__func__, [&] { function->loaded = true; });
}

int cuFuncSetAttribute(MockFunction *function, cuda::FunctionAttribute,
                       int bytes) {
  return serveInContext(__func__, [&] {
    function->sharedLimit = bytes;
    return bytes <= 227 << 10 ? Success : InvalidValue;
  });
}

int cuFuncGetParamInfo(MockFunction *function, size_t index, size_t *,
                       size_t *bytes) {
  return serveInContext(
      __func__, [&] { *bytes = machine.kernels[function->name].at(index); });
}

int cuLaunchKernelEx(const cuda::LaunchConfig *config, MockFunction *function,
                     std::byte **parameters, void **extra) {
  return serveInContext(__func__, [&] {
    if (!function->loaded)
      return CaptureUnsupported;
    if (extra || config->sharedBytes > function->sharedLimit ||
        std::ranges::count(config->grid, 0U) != 0)
      return InvalidValue;
    CudaLaunch launch{function->name, *config};
    for (const auto &attribute :
         std::span(config->attributes, config->attributeCount))
      if (attribute.id == cuda::ProgrammaticStreamSerialization)
        launch.startsEarly = attribute.value[0];
    for (size_t bytes : machine.kernels[function->name]) {
      launch.parameters.emplace_back(*parameters, *parameters + bytes);
      ++parameters;
    }
    machine.launches.push_back(launch);
    return Success;
  });
}

int cuTensorMapEncodeTiled(cuda::EncodedMap *encoded, int type, uint32_t rank,
                           void *address, const uint64_t *extents,
                           const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, int, int swizzle, int, int) {
  return serveInContext(__func__, [&] {
    CudaMap map{type,
                swizzle,
                address,
                {extents, extents + rank},
                {strides, strides + rank - 1},
                {box, box + rank}};
    if (reinterpret_cast<uintptr_t>(encoded) % 64 != 0 ||
        std::ranges::count(map.extents, 0U) != 0 ||
        std::count(steps, steps + rank, 1U) != rank ||
        std::ranges::any_of(map.strides, [](uint64_t n) { return n % 16; }))
      return InvalidValue;
    machine.maps.push_back(map);
    encoded->bytes.fill(static_cast<std::byte>(machine.maps.size()));
    return Success;
  });
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
