//===- Recorder.cpp - Keeping a call for timing ---------------------------===//

#include "kernelgen/Measure/Recorder.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

class RecordingKernel : public DeviceKernel {
public:
  RecordingKernel(std::string_view name, std::unique_ptr<DeviceKernel> kernel,
                  std::vector<RecordedLaunch> &launches)
      : name(name), kernel(std::move(kernel)), launches(launches) {}

  std::optional<ParameterSizes> parameters() const override {
    return kernel->parameters();
  }

  void launch(const LaunchShape &shape,
              std::span<const std::byte> arguments) override {
    kernel->launch(shape, arguments);
    launches.push_back(
        {name, kernel.get(), shape, {arguments.begin(), arguments.end()}});
  }

private:
  std::string name;
  std::unique_ptr<DeviceKernel> kernel;
  std::vector<RecordedLaunch> &launches;
};

} // namespace

void RecordedLaunch::replay(Stream stream) const {
  LaunchShape onStream = shape;
  onStream.stream = stream;
  kernel->launch(onStream, arguments);
}

Recorder::~Recorder() {
  for (const auto &[key, address] : allocations)
    device.free(address);
}

std::span<const RecordedLaunch> Recorder::last(size_t count) const {
  if (count > launches.size())
    internalError("the call made ", launches.size(), " launches, not ", count);
  return std::span(launches).last(count);
}

Recorder::Allocation Recorder::named(std::string_view name) const {
  Allocation found;
  for (const auto &[key, address] : allocations)
    if (key.first == name && key.second > found.bytes)
      found = {address, key.second};
  return found;
}

void Recorder::readNamed(std::string_view name, int64_t offset,
                         std::span<std::byte> to) const {
  Allocation found = named(name);
  if (offset + to.size() > found.bytes)
    internalError("the call has no '", name, "' to read");
  device.read(found.address + offset, to);
}

DeviceAddress Recorder::allocate(std::string_view name, uint64_t bytes,
                                 std::optional<DeviceAddress> place) {
  std::pair key(std::string(name), bytes);
  if (lender && lender->allocations.contains(key))
    return lender->allocations.find(key)->second;
  return allocations.emplace(key, device.allocate(name, bytes, place))->second;
}

std::unique_ptr<DeviceKernel> Recorder::loadImage(const KernelImage &image) {
  return std::make_unique<RecordingKernel>(image.name, device.loadImage(image),
                                           launches);
}

} // namespace kernelgen
