//===- Harness.h - Driving the built kernel-gen -----------------*- C++ -*-===//

#ifndef KERNELGEN_TEST_E2E_HARNESS_H
#define KERNELGEN_TEST_E2E_HARNESS_H

#include "Helpers/Helpers.h"
#include "Operations/Gemm/Reference.h"
#include "Operations/Moe/Reference.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {

struct Outcome {
  int status = 0;
  std::string out, err;
};

/// Runs a shell command in `folder`, where `kernel-gen` is the built program.
Outcome shell(const Scratch &folder, const std::string &command);

/// The arguments of kernel-gen that build a problem.
std::string argumentsFor(const Problem &problem);

/// A bundle that kernel-gen built, loaded on the emulator.
struct Built {
  Built(const Problem &problem, const std::string &arch,
        const std::string &flags = "");

  Invocation prepare(const Sizes &sizes,
                     const InvocationOptions &options = {}) const;

  Bundle bundle;
  std::unique_ptr<Device> device;
  Program program;
};

/// Writes `count` bf16 copies of `value`, from element `first` on.
void fillBf16(DeviceBuffer &buffer, float value, int64_t first, int64_t count);
std::vector<float> readBf16(const DeviceBuffer &buffer, int64_t first,
                            int64_t count);

/// A test that runs once for each way to stage tiles and to multiply them.
class OnEachTarget : public testing::TestWithParam<std::string> {};

#define INSTANTIATE_FOR_EACH_TARGET(Suite)                                     \
  INSTANTIATE_TEST_SUITE_P(                                                    \
      , Suite,                                                                 \
      testing::Values("gfx942", "gfx950", "gfx1151", "gfx1201", "gfx1250"),    \
      [](const auto &info) { return info.param; })

} // namespace kernelgen

#endif // KERNELGEN_TEST_E2E_HARNESS_H
