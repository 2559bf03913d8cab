//===- GpuQueue.h - A stream that can be timed ------------------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_GPUQUEUE_H
#define KERNELGEN_RUNTIME_GPUQUEUE_H

#include "kernelgen/Runtime/Gpu.h"

#include <functional>

namespace kernelgen {

/// What the driver says of a GPU.
struct GpuFacts {
  /// "NVIDIA H100".
  std::string product;
  int64_t units = 0;
  /// HIP leaves out the Infinity Cache.
  int64_t l2Bytes = 0;
  /// The memory's peak; 0 where the driver's figures do not give it.
  double bytesPerSecond = 0;
};

/// A stream of its own, with events and graphs. It belongs to the thread that
/// opened it, and only `finish` waits.
class GpuQueue {
public:
  virtual ~GpuQueue() = default;

  virtual const GpuFacts &facts() const = 0;
  virtual Stream stream() const = 0;

  virtual void zero(DeviceAddress to, uint64_t bytes) = 0;
  virtual void copy(DeviceAddress to, DeviceAddress from, uint64_t bytes) = 0;

  /// Puts a pair of events around what `enqueue` queues.
  virtual void time(const std::function<void()> &enqueue) = 0;
  /// Waits, and gives the seconds of each `time` since the last call.
  virtual std::vector<double> finish() = 0;

  /// Records what `enqueue` queues as a graph. The result queues a replay, and
  /// must not outlive this.
  virtual std::function<void()>
  capture(const std::function<void()> &enqueue) = 0;
};

std::unique_ptr<GpuQueue> openQueue(GpuApi api, int ordinal);

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_GPUQUEUE_H
