//===- Timer.h - The one way that we time a kernel --------------*- C++ -*-===//
//
// docs/measuring.md gives the method.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_MEASURE_TIMER_H
#define KERNELGEN_MEASURE_TIMER_H

#include "kernelgen/Measure/Recorder.h"
#include "kernelgen/Runtime/DeviceBuffer.h"
#include "kernelgen/Runtime/GpuQueue.h"

namespace kernelgen {

inline constexpr int64_t maxIterations = 100'000;

struct TimingMethod {
  int64_t warmup = 10;
  int64_t iterations = 50;
  /// Raises both counts until they last 25 and 100 ms. A GPU's power limit
  /// takes that long to lower its clock, so a shorter burst flatters a product.
  bool sustained = true;
  bool flush = true;
  bool graph = false;

  /// Throws unless both counts are in range.
  void check() const;
};

/// Of the samples that the filter kept, in seconds.
struct Timing {
  /// Absent unless it is positive: a clock that stood still has timed nothing.
  std::optional<double> median;
  double least = 0, most = 0;
  /// The distance between the quartiles, before the filter.
  double spread = 0;
  int64_t taken = 0, kept = 0;
};

/// From 8 samples up, drops those more than 1.5 IQR outside the quartiles.
Timing summarizeSamples(std::vector<double> samples);

/// The launches between one pair of events.
using TimedStep = std::span<const RecordedLaunch>;

class Timer {
public:
  Timer(Device &device, GpuQueue &queue, const TimingMethod &method,
        int64_t cacheBytes);

  int64_t flushBytes() const { return ballast.bytes(); }

  /// Each iteration queues `reset`, then takes the steps in turn, with a flush
  /// before each. Gives a timing for each step.
  std::vector<Timing> time(std::span<const TimedStep> steps,
                           const std::function<void()> &reset = {});

private:
  GpuQueue &queue;
  TimingMethod method;
  DeviceBuffer ballast;
};

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_TIMER_H
