//===- Recorder.h - Keeping a call for timing -------------------*- C++ -*-===//

#ifndef KERNELGEN_MEASURE_RECORDER_H
#define KERNELGEN_MEASURE_RECORDER_H

#include "kernelgen/Runtime/Device.h"

#include <map>
#include <string>

namespace kernelgen {

struct RecordedLaunch {
  std::string name;
  DeviceKernel *kernel;
  LaunchShape shape;
  std::vector<std::byte> arguments;

  void replay(Stream stream) const;
};

/// Passes everything on to another device, but remembers each launch and frees
/// nothing until it goes itself. So what is timed is the very call that a trial
/// has checked, on the same data, whatever its tensors are.
class Recorder : public Device {
public:
  /// Memory that `lender` holds under the same name and size is used as it is,
  /// so that a second program finds the first one's inputs.
  explicit Recorder(Device &device, const Recorder *lender = nullptr)
      : device(device), lender(lender) {}
  Recorder(const Recorder &) = delete;
  Recorder &operator=(const Recorder &) = delete;
  ~Recorder() override;

  /// The latest launches. Their Program must still live.
  std::span<const RecordedLaunch> last(size_t count) const;
  struct Allocation {
    DeviceAddress address = 0;
    uint64_t bytes = 0;
  };
  /// The largest of that name; or an empty one.
  Allocation named(std::string_view name) const;
  /// Reads from the allocation of that name.
  void readNamed(std::string_view name, int64_t offset,
                 std::span<std::byte> to) const;

  DeviceLimits limits() const override { return device.limits(); }
  int64_t unitCount(std::string_view arch) const override {
    return device.unitCount(arch);
  }
  DeviceAddress allocate(std::string_view name, uint64_t bytes,
                         std::optional<DeviceAddress> place) override;
  void free(DeviceAddress address) override {}
  void write(DeviceAddress to, std::span<const std::byte> from) override {
    device.write(to, from);
  }
  void read(DeviceAddress from, std::span<std::byte> to) override {
    device.read(from, to);
  }
  void fill(DeviceAddress to, std::byte value, uint64_t bytes) override {
    device.fill(to, value, bytes);
  }
  void synchronize() override { device.synchronize(); }
  std::unique_ptr<DeviceKernel> loadKernel(std::span<const std::byte> code,
                                           std::string_view name) override {
    return loadImage({name, code});
  }
  std::unique_ptr<DeviceKernel> loadImage(const KernelImage &image) override;
  TensorMap::Encoded encode(const TensorMap &map,
                            std::string_view name) const override {
    return device.encode(map, name);
  }

private:
  Device &device;
  const Recorder *lender;
  std::multimap<std::pair<std::string, uint64_t>, DeviceAddress> allocations;
  std::vector<RecordedLaunch> launches;
};

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_RECORDER_H
