//===- MockCuda.h - A CUDA driver that records its calls --------*- C++ -*-===//
//
// It is built as libcuda.so.1, has no memory and runs nothing. Its PTX and
// cubins are whatever text the test gives.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TEST_DRIVERS_MOCKCUDA_H
#define KERNELGEN_TEST_DRIVERS_MOCKCUDA_H

#include "MockDriver.h"

#include "Gpu/CudaDriver.h"

#include <map>
#include <vector>

namespace kernelgen::mock {

struct CudaLaunch {
  std::string kernel;
  cuda::LaunchConfig config;
  bool startsEarly = false;
  std::vector<std::vector<std::byte>> parameters;
};

struct CudaMap {
  int type = 0, swizzle = 0;
  void *address = nullptr;
  std::vector<uint64_t> extents, strides;
  std::vector<uint32_t> box;
};

struct CudaMachine {
  int major = 9;
  /// It refuses an image that holds this text.
  std::string refused = "?";
  /// The bytes in each parameter of each kernel.
  std::map<std::string, std::vector<size_t>> kernels;

  std::vector<std::string> loadedImages;
  std::vector<CudaLaunch> launches;
  /// Map N, counted from 1, is encoded as 128 bytes of N.
  std::vector<CudaMap> maps;
  int modules = 0, contexts = 0, pushedContexts = 0;
};

CudaMachine &cudaMachine();
Faults &cudaFaults();

} // namespace kernelgen::mock

#endif // KERNELGEN_TEST_DRIVERS_MOCKCUDA_H
