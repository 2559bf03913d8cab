//===- MockHip.h - A HIP library that runs on the emulator ------*- C++ -*-===//
//
// It is built as libamdhip64.so.7, and refuses what HIP refuses. A test links
// it, and steers it from here. For another program, put its folder in
// LD_LIBRARY_PATH and the target id of its one GPU in KERNELGEN_MOCK_GPU.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TEST_DRIVERS_MOCKHIP_H
#define KERNELGEN_TEST_DRIVERS_MOCKHIP_H

#include "MockDriver.h"

#include <functional>
#include <vector>

namespace kernelgen::mock {

struct HipSettings {
  /// A target id for each device.
  std::vector<std::string> gpus{"gfx942:sramecc+:xnack-"};
  int newestCodeObject = 6;
  /// Each allocation straddles an odd multiple of this.
  uint64_t boundary = uint64_t{1} << 32;
};

/// Nothing of the old devices may be left.
void resetHip(const HipSettings &settings = {});

Faults &hipFaults();
/// Modules and allocations.
int64_t liveHipResources();
int &currentHipDevice();
/// Whether this thread is in a call of the mock's, which may allocate.
bool isInsideHip();

/// Its address is a stream. While it lives, launches on it are recorded and not
/// run, and its thread may not allocate, copy, load or synchronise.
class HipCapture {
public:
  using Graph = std::vector<std::function<void()>>;

  explicit HipCapture(Graph &graph);
  HipCapture(const HipCapture &) = delete;
  HipCapture &operator=(const HipCapture &) = delete;
  ~HipCapture();

  Graph &graph;
};

} // namespace kernelgen::mock

#endif // KERNELGEN_TEST_DRIVERS_MOCKHIP_H
