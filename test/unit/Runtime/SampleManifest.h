//===- SampleManifest.h - A manifest for tests ------------------*- C++ -*-===//

#ifndef KERNELGEN_TEST_UNIT_RUNTIME_SAMPLEMANIFEST_H
#define KERNELGEN_TEST_UNIT_RUNTIME_SAMPLEMANIFEST_H

#include "Helpers/FakeDevice.h"

namespace kernelgen {

/// Takes a [m, 8] and an optional bias [4], and gives out [m, 4]. The plan for
/// up to 16 rows needs more workspace than the other does just above that.
Manifest sampleManifest();

/// Tensors for that manifest, at addresses that no test touches.
struct SampleCall {
  explicit SampleCall(int64_t m) : aShape{m, 8}, outShape{m, 4} {}
  SampleCall(const SampleCall &) = delete;

  std::vector<int64_t> aShape, outShape, biasShape{4};
  std::array<std::optional<TensorRef>, 3> tensors{
      TensorRef{DataType::BF16, aShape, 0x100000000},
      TensorRef{DataType::BF16, biasShape, 0x1000},
      TensorRef{DataType::F32, outShape, 0x10000000000}};
  Workspace workspace{0x20000000000, int64_t{1} << 40};
};

} // namespace kernelgen

#endif // KERNELGEN_TEST_UNIT_RUNTIME_SAMPLEMANIFEST_H
