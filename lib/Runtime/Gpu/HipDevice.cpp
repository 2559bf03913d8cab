//===- HipDevice.cpp - AMD's GPUs -----------------------------------------===//

#include "CodeObjectNote.h"
#include "HipDriver.h"
#include "VendorQueue.h"
#include "Vendors.h"

#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Runtime/Rocm.h"

namespace kernelgen {

std::vector<std::string> hip::libraryFiles() {
  // Only a package for developers has the name without a version.
  constexpr std::array names{"libamdhip64.so.7", "libamdhip64.so.6",
                             "libamdhip64.so"};
  std::vector<std::string> files(names.begin(), names.end());
  for (const std::filesystem::path &folder : rocmFolders())
    for (const char *libraries : {"lib", "lib64"})
      for (const char *name : names)
        files.push_back(folder / libraries / name);
  return files;
}

namespace {

const hip::Driver &driver() {
  static const hip::Driver loaded;
  return loaded;
}

void *pointerTo(uintptr_t address) { return reinterpret_cast<void *>(address); }

std::string runtimeVersion() {
  int version = 0;
  driver().version(&version);
  return strCat("HIP ", version / 10'000'000, '.', version / 100'000 % 100);
}

hip::DeviceProperties propertiesOf(int ordinal) {
  int count = 0;
  driver().deviceCount(&count);
  checkOrdinal(GpuApi::Hip, ordinal, count);
  hip::DeviceProperties properties{};
  driver().properties(&properties, ordinal);
  return properties;
}

/// Makes a device the thread's current one while this lives.
class DeviceScope {
public:
  explicit DeviceScope(int ordinal) : ordinal(ordinal) {
    driver().getDevice(&previous);
    if (previous != ordinal)
      driver().setDevice(ordinal);
  }
  DeviceScope(const DeviceScope &) = delete;
  DeviceScope &operator=(const DeviceScope &) = delete;

  ~DeviceScope() {
    if (previous != ordinal)
      driver().setDevice.attempt(previous);
  }

private:
  int ordinal;
  int previous = 0;
};

struct ModuleUnloader {
  void operator()(hip::Module module) const {
    driver().unloadModule.attempt(module);
  }
};

class HipKernel : public DeviceKernel {
public:
  HipKernel(const KernelImage &image, CodeObjectNote note, int ordinal)
      : name(image.name), sizes(std::move(note.parameters)), ordinal(ordinal) {
    DeviceScope scope(ordinal);
    hip::Module loaded = nullptr;
    if (int status = driver().loadModule.attempt(&loaded, image.code.data())) {
      internalError(runtimeVersion(), " cannot load ", name,
                    ", a code object of version ", note.version, " for ",
                    note.targetId, ": ", driver().loadModule.failure(status));
    }
    module.reset(loaded);
    driver().getFunction(&function, loaded, name.c_str());
  }

  std::optional<ParameterSizes> parameters() const override { return sizes; }

  void launch(const LaunchShape &shape,
              std::span<const std::byte> arguments) override {
    // HIP takes these keys in no other order, and adds the hidden arguments.
    size_t bytes = arguments.size();
    std::array<void *, 5> extra{pointerTo(hip::BufferPointer),
                                const_cast<std::byte *>(arguments.data()),
                                pointerTo(hip::BufferSize), &bytes,
                                pointerTo(hip::End)};
    DeviceScope scope(ordinal);
    if (int status = driver().launch.attempt(
            function, shape.grid[0], shape.grid[1], shape.grid[2],
            shape.block[0], shape.block[1], shape.block[2],
            shape.dynamicLdsBytes, shape.stream, nullptr, extra.data()))
      failToLaunch(name, shape, driver().launch.failure(status));
  }

private:
  std::string name;
  ParameterSizes sizes;
  int ordinal;
  std::unique_ptr<hip::OpaqueModule, ModuleUnloader> module;
  hip::Function function = nullptr;
};

class HipDevice : public Gpu {
public:
  explicit HipDevice(int ordinal)
      : ordinal(ordinal), properties(propertiesOf(ordinal)) {}

  int64_t unitCount(std::string_view arch) const override {
    return properties.multiprocessorCount;
  }

  void free(DeviceAddress address) override {
    driver().free.attempt(pointerTo(address));
  }

  void write(DeviceAddress to, std::span<const std::byte> from) override {
    DeviceScope scope(ordinal);
    driver().write(pointerTo(to), from.data(), from.size());
  }

  void read(DeviceAddress from, std::span<std::byte> to) override {
    DeviceScope scope(ordinal);
    driver().read(to.data(), pointerTo(from), to.size());
  }

  void fill(DeviceAddress to, std::byte value, uint64_t bytes) override {
    DeviceScope scope(ordinal);
    driver().fill(pointerTo(to), static_cast<unsigned char>(value), bytes);
  }

  void synchronize() override {
    DeviceScope scope(ordinal);
    driver().synchronize();
  }

  std::unique_ptr<DeviceKernel> loadImage(const KernelImage &image) override {
    CodeObjectNote note = readCodeObjectNote(image.code, image.name);
    if (!runsOn(note.targetId, properties.targetId.data()))
      badInput("the code of ", image.name, " is for ", note.targetId,
               "; hip device ", ordinal, " is ", properties.targetId.data());
    return std::make_unique<HipKernel>(image, std::move(note), ordinal);
  }

private:
  DeviceAddress reserve(uint64_t bytes) override {
    DeviceScope scope(ordinal);
    void *pointer = nullptr;
    driver().allocate(&pointer, bytes);
    return reinterpret_cast<DeviceAddress>(pointer);
  }

  int ordinal;
  hip::DeviceProperties properties;
};

} // namespace

GpuIdentity identifyHipDevice(int ordinal) {
  hip::DeviceProperties properties = propertiesOf(ordinal);
  return {properties.name.data(), properties.targetId.data(),
          properties.multiprocessorCount};
}

DriverSurvey surveyHip() {
  int count = 0;
  driver().deviceCount(&count);
  DriverSurvey survey{runtimeVersion()};
  for (int ordinal = 0; ordinal < count; ++ordinal)
    survey.gpus.push_back(identifyHipDevice(ordinal));
  return survey;
}

std::unique_ptr<Device> openHipDevice(int ordinal) {
  return std::make_unique<HipDevice>(ordinal);
}

std::unique_ptr<GpuQueue> openHipQueue(int ordinal) {
  hip::DeviceProperties properties = propertiesOf(ordinal);
  // HIP gives the memory's clock, but not how many transfers a cycle makes.
  return std::make_unique<VendorQueue<hip::Driver, DeviceScope>>(
      driver(), ordinal,
      GpuFacts{properties.name.data(), properties.multiprocessorCount,
               properties.l2Bytes});
}

} // namespace kernelgen
