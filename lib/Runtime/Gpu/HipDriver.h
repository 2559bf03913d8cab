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
  std::array<char, 768> unused1;
  std::array<char, 256> targetId;
  std::array<char, 56> unused2;
};

class Driver : public DriverLibrary {
public:
  Driver()
      : DriverLibrary({"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so",
                       "/opt/rocm/lib/libamdhip64.so"},
                      "the HIP runtime of ROCm 6 or later") {}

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

private:
  const char *nameOf(int status) const override { return errorName(status); }

  const char *(*errorName)(int) =
      reinterpret_cast<const char *(*)(int)>(find("hipGetErrorName"));
};

} // namespace kernelgen::hip

#endif // KERNELGEN_LIB_RUNTIME_GPU_HIPDRIVER_H
