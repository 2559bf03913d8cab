//===- CudaDevice.cpp - NVIDIA's GPUs -------------------------------------===//

#include "CudaDriver.h"
#include "VendorQueue.h"
#include "Vendors.h"

#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Math.h"
#include "kernelgen/Support/Text.h"

#include <bit>

namespace kernelgen {
namespace {

const cuda::Driver &driver() {
  static const cuda::Driver loaded;
  return loaded;
}

int findDevice(int ordinal) {
  driver().init(0);
  int count = 0, device = 0;
  driver().deviceCount(&count);
  checkOrdinal(GpuApi::Cuda, ordinal, count);
  driver().getDevice(&device, ordinal);
  return device;
}

int attributeOf(int device, cuda::DeviceAttribute attribute) {
  int value = 0;
  driver().deviceAttribute(&value, attribute, device);
  return value;
}

/// Makes a context the thread's current one while this lives.
class ContextScope {
public:
  explicit ContextScope(cuda::Context context) {
    driver().pushContext(context);
  }
  ContextScope(cuda::Context context, std::nothrow_t)
      : pushed(driver().pushContext.attempt(context) == 0) {}
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;

  ~ContextScope() {
    cuda::Context popped = nullptr;
    if (pushed)
      driver().popContext.attempt(&popped);
  }

private:
  bool pushed = true;
};

/// The driver would tell us only by failing a call, which compute-sanitizer
/// counts as an error.
size_t countParameters(std::string_view ptx, std::string_view kernel) {
  size_t start = ptx.find(strCat(".entry ", kernel, '('));
  if (start == std::string_view::npos)
    badInput("the PTX has no kernel ", quote(kernel));
  std::string_view list = ptx.substr(start, ptx.find(')', start) - start);
  size_t count = 0;
  for (size_t at = 0; (at = list.find(".param", at + 1)) != list.npos;)
    ++count;
  return count;
}

struct ModuleUnloader {
  cuda::Context context;

  void operator()(cuda::Module module) const {
    ContextScope scope(context, std::nothrow);
    driver().unloadModule.attempt(module);
  }
};

/// A driver older than the cubin may still compile the PTX.
cuda::Module loadModule(const KernelImage &image) {
  cuda::Module module = nullptr;
  if (!image.cubin.empty() &&
      driver().loadModule.attempt(&module, image.cubin.data(), 0, nullptr,
                                  nullptr) == 0)
    return module;

  std::array<char, 1024> log{};
  std::array options{cuda::ErrorLog, cuda::ErrorLogBytes};
  std::array<void *, 2> values{log.data(),
                               reinterpret_cast<void *>(log.size() - 1)};
  std::string terminated(asText(image.code));
  if (int status = driver().loadModule.attempt(&module, terminated.c_str(),
                                               options.size(), options.data(),
                                               values.data())) {
    int version = 0;
    driver().version(&version);
    internalError("the driver, for CUDA ", version / 1000, '.',
                  version % 1000 / 10, ", cannot load ", image.name, ": ",
                  driver().loadModule.failure(status), log[0] ? "\n" : "",
                  log.data());
  }
  return module;
}

class CudaKernel : public DeviceKernel {
public:
  /// The context must be current.
  CudaKernel(const KernelImage &image, cuda::Context context)
      : name(image.name), context(context),
        awaitsPrevious(image.awaitsPrevious),
        module(loadModule(image), {context}) {
    driver().getFunction(&function, module.get(), name.c_str());
    // By default the first launch loads the code, and may synchronise to do so.
    driver().loadFunction(function);
    if (int status = driver().setAttribute.attempt(
            function, cuda::MaxDynamicSharedBytes, image.dynamicSharedBytes))
      internalError(
          "cannot give ", name, ' ', image.dynamicSharedBytes,
          " bytes of shared memory: ", driver().setAttribute.failure(status));
    sizes.resize(countParameters(asText(image.code), name));
    for (size_t index = 0, offset = 0; index < sizes.size(); ++index)
      driver().parameterInfo(function, index, &offset, &sizes[index]);
  }

  std::optional<ParameterSizes> parameters() const override { return sizes; }

  void launch(const LaunchShape &shape,
              std::span<const std::byte> arguments) override {
    // One buffer would not do: ptxas aligns a map within the constant bank,
    // where the parameters start at an offset of its own choice.
    std::array<void *, maxArguments> pointers{};
    for (size_t index = 0, offset = 0; index < sizes.size(); ++index) {
      offset = roundUp(offset, parameterAlignment(sizes[index]));
      pointers.at(index) = const_cast<std::byte *>(arguments.data() + offset);
      offset += sizes[index];
    }
    cuda::LaunchAttribute early{cuda::ProgrammaticStreamSerialization, {1}};
    cuda::LaunchConfig config{shape.grid,   shape.block, shape.dynamicLdsBytes,
                              shape.stream, &early,      awaitsPrevious};
    ContextScope scope(context);
    if (int status = driver().launch.attempt(&config, function, pointers.data(),
                                             nullptr))
      failToLaunch(name, shape, driver().launch.failure(status));
  }

private:
  std::string name;
  cuda::Context context;
  bool awaitsPrevious;
  std::unique_ptr<cuda::OpaqueModule, ModuleUnloader> module;
  cuda::Function function = nullptr;
  ParameterSizes sizes;
};

/// It works in the primary context, which the CUDA runtime and PyTorch use.
class CudaDevice : public Gpu {
public:
  explicit CudaDevice(int ordinal)
      : device(findDevice(ordinal)),
        units(attributeOf(device, cuda::MultiprocessorCount)) {
    driver().retainContext(&context, device);
  }
  CudaDevice(const CudaDevice &) = delete;
  CudaDevice &operator=(const CudaDevice &) = delete;
  ~CudaDevice() override { driver().releaseContext.attempt(device); }

  DeviceLimits limits() const override {
    return {.threadsAlongAxis = INT64_MAX};
  }

  int64_t unitCount(std::string_view arch) const override { return units; }

  void free(DeviceAddress address) override {
    ContextScope scope(context, std::nothrow);
    driver().free.attempt(address);
  }

  void write(DeviceAddress to, std::span<const std::byte> from) override {
    ContextScope scope(context);
    driver().write(to, from.data(), from.size());
  }

  void read(DeviceAddress from, std::span<std::byte> to) override {
    ContextScope scope(context);
    driver().read(to.data(), from, to.size());
  }

  void fill(DeviceAddress to, std::byte value, uint64_t bytes) override {
    ContextScope scope(context);
    driver().fill(to, static_cast<unsigned char>(value), bytes);
  }

  void synchronize() override {
    ContextScope scope(context);
    driver().synchronize();
  }

  std::unique_ptr<DeviceKernel> loadImage(const KernelImage &image) override {
    ContextScope scope(context);
    return std::make_unique<CudaKernel>(image, context);
  }

  TensorMap::Encoded encode(const TensorMap &map,
                            std::string_view name) const override {
    // The copy engine only moves elements, so their width is all it needs.
    constexpr std::array types{cuda::UInt8, cuda::UInt16, cuda::UInt32,
                               cuda::UInt64};
    constexpr std::array<uint32_t, TensorMap::maxRank> steps{1, 1, 1, 1, 1};
    auto swizzle =
        static_cast<cuda::MapSwizzle>(std::bit_width(map.swizzleBytes / 32));
    cuda::EncodedMap encoded{};
    ContextScope scope(context);
    if (int status = driver().encodeMap.attempt(
            &encoded, types.at(std::countr_zero(map.elementBytes)), map.rank,
            reinterpret_cast<void *>(map.address), map.extents.data(),
            map.strides.data(), map.box.data(), steps.data(),
            cuda::NoInterleave, swizzle, cuda::Promote128, cuda::FillZeros))
      internalError("cannot map '", name, "' with extents [",
                    commaList(std::span(map.extents).first(map.rank)),
                    "], byte strides [",
                    commaList(std::span(map.strides).first(map.rank - 1)),
                    "] and box [",
                    commaList(std::span(map.box).first(map.rank)),
                    "], innermost first: ", driver().encodeMap.failure(status));
    return {encoded.bytes};
  }

private:
  DeviceAddress reserve(uint64_t bytes) override {
    ContextScope scope(context);
    DeviceAddress address = 0;
    driver().allocate(&address, bytes);
    return address;
  }

  friend struct CurrentDevice;

  int device;
  int units;
  cuda::Context context = nullptr;
};

struct CurrentDevice {
  explicit CurrentDevice(int ordinal)
      : device(ordinal), scope(device.context) {}

  CudaDevice device;
  ContextScope scope;
};

} // namespace

GpuIdentity identifyCudaDevice(int ordinal) {
  int device = findDevice(ordinal);
  std::array<char, 256> product{};
  driver().deviceName(product.data(), product.size() - 1, device);
  int major = attributeOf(device, cuda::CapabilityMajor);
  int minor = attributeOf(device, cuda::CapabilityMinor);
  // From Hopper on, a GPU runs code marked "a" for its exact capability.
  return {product.data(), strCat("sm_", major, minor, major >= 9 ? "a" : ""),
          attributeOf(device, cuda::MultiprocessorCount)};
}

DriverSurvey surveyCuda() {
  driver().init(0);
  int version = 0, count = 0;
  driver().version(&version);
  driver().deviceCount(&count);
  DriverSurvey survey{strCat("CUDA ", version / 1000, '.', version / 10 % 100)};
  for (int ordinal = 0; ordinal < count; ++ordinal)
    survey.gpus.push_back(identifyCudaDevice(ordinal));
  return survey;
}

std::unique_ptr<Device> openCudaDevice(int ordinal) {
  return std::make_unique<CudaDevice>(ordinal);
}

std::unique_ptr<GpuQueue> openCudaQueue(int ordinal) {
  int device = findDevice(ordinal);
  // Memory makes two transfers in each cycle.
  double bytesPerSecond = 2e3 * attributeOf(device, cuda::MemoryKilohertz) *
                          attributeOf(device, cuda::MemoryBusBits) / 8;
  return std::make_unique<VendorQueue<cuda::Driver, CurrentDevice>>(
      driver(), ordinal,
      GpuFacts{identifyCudaDevice(ordinal).product,
               attributeOf(device, cuda::MultiprocessorCount),
               attributeOf(device, cuda::L2Bytes), bytesPerSecond});
}

} // namespace kernelgen
