//===- MockDriver.h - What the mock drivers share ---------------*- C++ -*-===//

#ifndef KERNELGEN_TEST_DRIVERS_MOCKDRIVER_H
#define KERNELGEN_TEST_DRIVERS_MOCKDRIVER_H

#include <atomic>
#include <cstdint>
#include <string>

namespace kernelgen::mock {

/// Counts a driver's calls, and fails the chosen one.
struct Faults {
  std::atomic<int64_t> calls = 0;
  /// The value of `calls` at which to fail, or -1.
  int64_t failAt = -1;
  /// The function that was failed.
  std::string failed;

  void failCall(int64_t index) {
    calls = 0;
    failAt = index;
    failed.clear();
  }

  bool strikes(const char *function) {
    if (calls++ != failAt)
      return false;
    failed = function;
    return true;
  }
};

/// The statuses that the mocks give. HIP and CUDA number them alike.
enum Status {
  Success = 0,
  InvalidValue = 1,
  InvalidDevice = 101,
  InvalidImage = 200,
  InvalidContext = 201,
  NotFound = 500,
  LaunchFailure = 719,
  CaptureUnsupported = 900,
  Unknown = 999
};

} // namespace kernelgen::mock

#endif // KERNELGEN_TEST_DRIVERS_MOCKDRIVER_H
