//===- CudaDriver.h - The part of cuda.h that we use ------------*- C++ -*-===//
//
// test/e2e/test_driver_headers.py holds this against the real header.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_RUNTIME_GPU_CUDADRIVER_H
#define KERNELGEN_LIB_RUNTIME_GPU_CUDADRIVER_H

#include "DriverLibrary.h"

#include <array>
#include <cstdint>

namespace kernelgen::cuda {

using Context = struct OpaqueContext *;
using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;

enum DeviceAttribute {
  MultiprocessorCount = 16,
  MemoryKilohertz = 36,
  MemoryBusBits = 37,
  L2Bytes = 38,
  CapabilityMajor = 75,
  CapabilityMinor = 76
};
enum FunctionAttribute { MaxDynamicSharedBytes = 8 };
enum JitOption { ErrorLog = 5, ErrorLogBytes = 6 };
enum LaunchAttributeId { ProgrammaticStreamSerialization = 6 };
enum MapType { UInt8 = 0, UInt16 = 1, UInt32 = 2, UInt64 = 4 };
enum MapInterleave { NoInterleave };
enum MapSwizzle { NoSwizzle, Swizzle32, Swizzle64, Swizzle128 };
/// With 256, what is fetched early is evicted first, and read again.
enum MapPromotion { Promote128 = 2 };
enum MapFill { FillZeros };

struct LaunchAttribute {
  LaunchAttributeId id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  uint32_t sharedBytes;
  void *stream;
  LaunchAttribute *attributes;
  uint32_t attributeCount;
};

struct alignas(128) EncodedMap {
  std::array<std::byte, 128> bytes;
};

inline std::vector<std::string> libraryFiles() { return {"libcuda.so.1"}; }

class Driver : public DriverLibrary {
public:
  Driver()
      : DriverLibrary(libraryFiles(),
                      "an NVIDIA driver for CUDA 12.4 or later") {}

  template <typename... Parameters>
  using Call = DriverFunction<Parameters...>;

  Call<int, const char **> errorName{*this, "cuGetErrorName"};
  Call<unsigned> init{*this, "cuInit"};
  Call<int *> version{*this, "cuDriverGetVersion"};
  Call<int *> deviceCount{*this, "cuDeviceGetCount"};
  Call<int *, int> getDevice{*this, "cuDeviceGet"};
  Call<char *, int, int> deviceName{*this, "cuDeviceGetName"};
  Call<int *, DeviceAttribute, int> deviceAttribute{*this,
                                                    "cuDeviceGetAttribute"};
  Call<Context *, int> retainContext{*this, "cuDevicePrimaryCtxRetain"};
  Call<int> releaseContext{*this, "cuDevicePrimaryCtxRelease_v2"};
  Call<Context> pushContext{*this, "cuCtxPushCurrent_v2"};
  Call<Context *> popContext{*this, "cuCtxPopCurrent_v2"};
  Call<> synchronize{*this, "cuCtxSynchronize"};
  Call<uint64_t *, size_t> allocate{*this, "cuMemAlloc_v2"};
  Call<uint64_t> free{*this, "cuMemFree_v2"};
  Call<uint64_t, const void *, size_t> write{*this, "cuMemcpyHtoD_v2"};
  Call<void *, uint64_t, size_t> read{*this, "cuMemcpyDtoH_v2"};
  Call<uint64_t, unsigned char, size_t> fill{*this, "cuMemsetD8_v2"};
  Call<Module *, const void *, unsigned, JitOption *, void **> loadModule{
      *this, "cuModuleLoadDataEx"};
  Call<Module> unloadModule{*this, "cuModuleUnload"};
  Call<Function *, Module, const char *> getFunction{*this,
                                                     "cuModuleGetFunction"};
  Call<Function> loadFunction{*this, "cuFuncLoad"};
  Call<Function, FunctionAttribute, int> setAttribute{*this,
                                                      "cuFuncSetAttribute"};
  Call<Function, size_t, size_t *, size_t *> parameterInfo{
      *this, "cuFuncGetParamInfo"};
  Call<const LaunchConfig *, Function, void **, void **> launch{
      *this, "cuLaunchKernelEx"};
  Call<EncodedMap *, MapType, uint32_t, void *, const uint64_t *,
       const uint64_t *, const uint32_t *, const uint32_t *, MapInterleave,
       MapSwizzle, MapPromotion, MapFill>
      encodeMap{*this, "cuTensorMapEncodeTiled"};

  // Streams, events and graphs are opaque pointers.
  enum CaptureMode { CaptureThreadLocal = 1 };
  static uint64_t pointer(uint64_t address) { return address; }

  Call<void **, unsigned> createStream{*this, "cuStreamCreate"};
  Call<void *> destroyStream{*this, "cuStreamDestroy_v2"};
  Call<uint64_t, unsigned char, size_t, void *> fillLater{*this,
                                                          "cuMemsetD8Async"};
  Call<uint64_t, uint64_t, size_t, void *> copyLater{*this,
                                                     "cuMemcpyDtoDAsync_v2"};
  Call<void **, unsigned> createEvent{*this, "cuEventCreate"};
  Call<void *> destroyEvent{*this, "cuEventDestroy_v2"};
  Call<void *, void *> recordEvent{*this, "cuEventRecord"};
  Call<float *, void *, void *> elapsedTime{*this, "cuEventElapsedTime"};
  Call<void *, CaptureMode> beginCapture{*this, "cuStreamBeginCapture_v2"};
  Call<void *, void **> endCapture{*this, "cuStreamEndCapture"};
  Call<void **, void *, unsigned long long> instantiateGraph{
      *this, "cuGraphInstantiateWithFlags"};
  Call<void *, void *> launchGraph{*this, "cuGraphLaunch"};
  Call<void *> destroyGraph{*this, "cuGraphDestroy"};
  Call<void *> destroyExecutable{*this, "cuGraphExecDestroy"};

private:
  const char *nameOf(int status) const override {
    const char *name = nullptr;
    errorName.attempt(status, &name);
    return name;
  }
};

} // namespace kernelgen::cuda

#endif // KERNELGEN_LIB_RUNTIME_GPU_CUDADRIVER_H
