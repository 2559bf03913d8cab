//===- FakeDevice.cpp - A device whose kernels are C++ --------------------===//

#include "Helpers/FakeDevice.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

class FakeKernel : public DeviceKernel {
public:
  FakeKernel(FakeDevice &device, std::string_view name)
      : device(device), name(name) {}

  void launch(const LaunchShape &shape,
              std::span<const std::byte> arguments) override {
    device.onLaunch(name, shape, arguments);
  }

private:
  FakeDevice &device;
  std::string name;
};

Bundle writeAndOpen(const Manifest &manifest) {
  Scratch scratch;
  writeBundle(manifest, fakeCodeObjects(manifest), scratch.path());
  return Bundle::open(scratch.path());
}

} // namespace

DeviceAddress FakeDevice::allocate(std::string_view name, uint64_t bytes,
                                   std::optional<DeviceAddress> place) {
  std::vector<std::byte> block(bytes + workspaceAlignment);
  auto start = reinterpret_cast<DeviceAddress>(block.data());
  DeviceAddress address = roundUp(start, workspaceAlignment);
  block.resize(address - start + bytes);
  memory[address] = std::move(block);
  return address;
}

void FakeDevice::free(DeviceAddress address) { memory.erase(address); }

void FakeDevice::write(DeviceAddress to, std::span<const std::byte> from) {
  std::ranges::copy(from, locate(to, from.size()));
}

void FakeDevice::read(DeviceAddress from, std::span<std::byte> to) {
  std::copy_n(locate(from, to.size()), to.size(), to.begin());
}

void FakeDevice::fill(DeviceAddress to, std::byte value, uint64_t bytes) {
  std::fill_n(locate(to, bytes), bytes, value);
}

std::unique_ptr<DeviceKernel>
FakeDevice::loadKernel(std::span<const std::byte> codeObject,
                       std::string_view name) {
  EXPECT_EQ(asText(codeObject), name);
  return std::make_unique<FakeKernel>(*this, name);
}

std::byte *FakeDevice::locate(DeviceAddress address, uint64_t bytes) {
  if (auto found = memory.lower_bound(address); found != memory.end()) {
    std::vector<std::byte> &block = found->second;
    uint64_t offset = address - reinterpret_cast<DeviceAddress>(block.data());
    if (offset + bytes <= block.size())
      return block.data() + offset;
  }
  internalError("an access outside every allocation");
}

TensorSpec makeTensor(const std::string &name, TensorRole role, DataType type,
                      const std::vector<std::string> &shape) {
  TensorSpec tensor{name, role, type};
  for (const std::string &extent : shape)
    tensor.shape.push_back(Expr::parse(extent));
  return tensor;
}

TargetSpec makeTarget(std::vector<SizeSpec> sizes, std::vector<Plan> plans) {
  TargetSpec target{"gfx942", "gfx942", std::move(sizes), {}, std::move(plans)};
  for (const Plan &plan : target.plans)
    for (const Launch &launch : plan.launches)
      if (!std::ranges::count(target.kernels, launch.kernel, &KernelSpec::name))
        target.kernels.push_back({launch.kernel,
                                  "gfx942/" + launch.kernel + ".hsaco",
                                  std::string(64, '0'), 256});
  return target;
}

BundleFiles fakeCodeObjects(const Manifest &manifest) {
  BundleFiles files;
  for (const TargetSpec &target : manifest.targets)
    for (const KernelSpec &kernel : target.kernels)
      files[kernel.file] = kernel.name;
  return files;
}

FakeProgram::FakeProgram(const Manifest &manifest)
    : bundle(writeAndOpen(manifest)),
      program(bundle, bundle.target(""), device) {}

} // namespace kernelgen
