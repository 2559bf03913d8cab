//===- HipDriver.h - The part of hip_runtime_api.h that we use --*- C++ -*-===//
//
// test/e2e/test_driver_headers.py holds this against the real header.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_RUNTIME_GPU_HIPDRIVER_H
#define KERNELGEN_LIB_RUNTIME_GPU_HIPDRIVER_H

#include "DriverLibrary.h"

#include <array>
#include <cstdint>

namespace kernelgen::hip {

using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;

/// The keys in a launch's `extra` list.
enum LaunchKey : uintptr_t { BufferPointer = 1, BufferSize = 2, End = 3 };

/// hipDeviceProp_tR0600. A new layout would come with a new function name.
struct alignas(8) DeviceProperties {
  std::array<char, 256> name;
  std::array<char, 132> unused0;
  /// Pairs of compute units on RDNA, unless it is run in CU mode.
  int multiprocessorCount;
  std::array<char, 224> unused1;
  int l2Bytes;
  std::array<char, 540> unused2;
  std::array<char, 256> targetId;
  std::array<char, 56> unused3;
};

/// Where the library may be, best first.
std::vector<std::string> libraryFiles();

class Driver : public DriverLibrary {
public:
  Driver()
      : DriverLibrary(libraryFiles(), "the HIP runtime of ROCm 6 or later, in "
                                      "ROCM_PATH or on the loader's path,") {}

  template <typename... Parameters>
  using Call = DriverFunction<Parameters...>;

  Call<int *> version{*this, "hipRuntimeGetVersion"};
  Call<int *> deviceCount{*this, "hipGetDeviceCount"};
  Call<DeviceProperties *, int> properties{*this,
                                           "hipGetDevicePropertiesR0600"};
  Call<int *> getDevice{*this, "hipGetDevice"};
  Call<int> setDevice{*this, "hipSetDevice"};
  Call<> synchronize{*this, "hipDeviceSynchronize"};
  Call<void **, size_t> allocate{*this, "hipMalloc"};
  Call<void *> free{*this, "hipFree"};
  Call<void *, const void *, size_t> write{*this, "hipMemcpyHtoD"};
  Call<void *, void *, size_t> read{*this, "hipMemcpyDtoH"};
  Call<void *, unsigned char, size_t> fill{*this, "hipMemsetD8"};
  Call<Module *, const void *> loadModule{*this, "hipModuleLoadData"};
  Call<Module> unloadModule{*this, "hipModuleUnload"};
  Call<Function *, Module, const char *> getFunction{*this,
                                                     "hipModuleGetFunction"};
  Call<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
       unsigned, void *, void **, void **>
      launch{*this, "hipModuleLaunchKernel"};

  // Streams, events and graphs are opaque pointers.
  enum CaptureMode { CaptureThreadLocal = 1 };
  static void *pointer(uint64_t address) {
    return reinterpret_cast<void *>(address);
  }

  Call<void **, unsigned> createStream{*this, "hipStreamCreateWithFlags"};
  Call<void *> destroyStream{*this, "hipStreamDestroy"};
  Call<void *, unsigned char, size_t, void *> fillLater{*this,
                                                        "hipMemsetD8Async"};
  Call<void *, void *, size_t, void *> copyLater{*this, "hipMemcpyDtoDAsync"};
  Call<void **, unsigned> createEvent{*this, "hipEventCreateWithFlags"};
  Call<void *> destroyEvent{*this, "hipEventDestroy"};
  Call<void *, void *> recordEvent{*this, "hipEventRecord"};
  Call<float *, void *, void *> elapsedTime{*this, "hipEventElapsedTime"};
  Call<void *, CaptureMode> beginCapture{*this, "hipStreamBeginCapture"};
  Call<void *, void **> endCapture{*this, "hipStreamEndCapture"};
  Call<void **, void *, unsigned long long> instantiateGraph{
      *this, "hipGraphInstantiateWithFlags"};
  Call<void *, void *> launchGraph{*this, "hipGraphLaunch"};
  Call<void *> destroyGraph{*this, "hipGraphDestroy"};
  Call<void *> destroyExecutable{*this, "hipGraphExecDestroy"};

private:
  const char *nameOf(int status) const override { return errorName(status); }

  const char *(*errorName)(int) =
      reinterpret_cast<const char *(*)(int)>(find("hipGetErrorName"));
};

} // namespace kernelgen::hip

#endif // KERNELGEN_LIB_RUNTIME_GPU_HIPDRIVER_H
