//===- VendorQueue.h - Events and graphs, for either vendor -----*- C++ -*-===//

#ifndef KERNELGEN_LIB_RUNTIME_GPU_VENDORQUEUE_H
#define KERNELGEN_LIB_RUNTIME_GPU_VENDORQUEUE_H

#include "kernelgen/Runtime/GpuQueue.h"

#include <utility>

namespace kernelgen {

/// HIP mirrors CUDA here, so one class serves both. A `Scope` keeps the device
/// current for as long as the queue lives.
template <typename Driver, typename Scope>
class VendorQueue : public GpuQueue {
public:
  VendorQueue(const Driver &driver, int ordinal, GpuFacts facts)
      : driver(driver), scope(ordinal), gpu(std::move(facts)) {
    // With no flags, it waits for copies on the default stream.
    driver.createStream(&handle, 0);
  }
  VendorQueue(const VendorQueue &) = delete;
  VendorQueue &operator=(const VendorQueue &) = delete;

  ~VendorQueue() override {
    for (void *event : events)
      driver.destroyEvent.attempt(event);
    driver.destroyStream.attempt(handle);
  }

  const GpuFacts &facts() const override { return gpu; }
  Stream stream() const override { return handle; }

  void zero(DeviceAddress to, uint64_t bytes) override {
    driver.fillLater(Driver::pointer(to), 0, bytes, handle);
  }

  void copy(DeviceAddress to, DeviceAddress from, uint64_t bytes) override {
    driver.copyLater(Driver::pointer(to), Driver::pointer(from), bytes, handle);
  }

  void time(const std::function<void()> &enqueue) override {
    while (events.size() < used + 2) {
      void *event = nullptr;
      driver.createEvent(&event, 0);
      events.push_back(event);
    }
    driver.recordEvent(events[used], handle);
    enqueue();
    driver.recordEvent(events[used + 1], handle);
    used += 2;
  }

  std::vector<double> finish() override {
    size_t count = std::exchange(used, 0);
    driver.synchronize();
    std::vector<double> seconds;
    for (size_t first = 0; first < count; first += 2) {
      float milliseconds = 0;
      driver.elapsedTime(&milliseconds, events[first], events[first + 1]);
      seconds.push_back(milliseconds * 1e-3);
    }
    return seconds;
  }

  std::function<void()> capture(const std::function<void()> &enqueue) override {
    driver.beginCapture(handle, Driver::CaptureThreadLocal);
    void *graph = nullptr, *executable = nullptr;
    try {
      enqueue();
    } catch (...) {
      if (driver.endCapture.attempt(handle, &graph) == 0)
        driver.destroyGraph.attempt(graph);
      throw;
    }
    driver.endCapture(handle, &graph);
    std::shared_ptr<void> recorded(
        graph, [this](void *done) { driver.destroyGraph.attempt(done); });
    driver.instantiateGraph(&executable, graph, 0);
    std::shared_ptr<void> replay(executable, [this](void *done) {
      driver.destroyExecutable.attempt(done);
    });
    return [this, replay] { driver.launchGraph(replay.get(), handle); };
  }

private:
  const Driver &driver;
  Scope scope;
  GpuFacts gpu;
  Stream handle = nullptr;
  std::vector<void *> events;
  size_t used = 0;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_RUNTIME_GPU_VENDORQUEUE_H
