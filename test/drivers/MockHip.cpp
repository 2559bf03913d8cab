//===- MockHip.cpp - A HIP library that runs on the emulator --------------===//

#include "MockHip.h"

#include "Gpu/HipDriver.h"
#include "MockHipQueue.h"
#include "kernelgen/CodeObject/CodeObject.h"
#include "kernelgen/Emulator/Emulator.h"

#include <cstring>
#include <elf.h>
#include <iostream>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <utility>

using namespace kernelgen;
using namespace kernelgen::mock;

namespace {

struct MockFunction {
  int device;
  std::string name;
  std::unique_ptr<DeviceKernel> kernel;
};

struct MockModule {
  int device;
  std::vector<std::byte> file;
  std::map<std::string, MockFunction> functions;
};

struct MockGpu {
  std::string targetId;
  std::unique_ptr<Device> emulator = createEmulator({.threads = 1});
  /// A kernel's fault shows only when the host next waits, as on a GPU.
  std::atomic<bool> faulted = false;

  std::string arch() const { return targetId.substr(0, targetId.find(':')); }
};

struct Machine {
  explicit Machine(const HipSettings &settings)
      : settings(settings), gpus(settings.gpus.size()) {
    for (size_t index = 0; index < gpus.size(); ++index)
      gpus[index].targetId = settings.gpus[index];
  }

  HipSettings settings;
  std::vector<MockGpu> gpus;
  /// Launches share it; every other call has the machine to itself.
  std::shared_mutex mutex;
  /// The device of each allocation, by the 16 GiB of addresses around it.
  std::map<uint64_t, int> slots;
  int64_t modules = 0;
};

constexpr int slotBits = 34;

std::unique_ptr<Machine> machine = [] {
  const char *gpu = std::getenv("KERNELGEN_MOCK_GPU");
  return std::make_unique<Machine>(gpu ? HipSettings{{gpu}} : HipSettings{});
}();
Faults faults;
thread_local int current = 0;
thread_local bool inside = false;
thread_local HipCapture *capture = nullptr;

template <typename Body>
int serve(const char *function, Body body) {
  inside = true;
  int status = InvalidValue;
  try {
    status = faults.strikes(function) ? Unknown : body();
  } catch (const Error &error) {
    std::cerr << function << ": " << error.what() << '\n';
  }
  inside = false;
  return status;
}

/// For a call that a capture forbids.
template <typename Body>
int serveAlone(const char *function, Body body) {
  return serve(function, [&]() -> int {
    std::unique_lock lock(machine->mutex);
    return capture ? CaptureUnsupported : body();
  });
}

bool exists(int device) {
  return device >= 0 && device < std::ssize(machine->gpus);
}

DeviceAddress addressOf(const void *pointer) {
  return reinterpret_cast<DeviceAddress>(pointer);
}

Device &ownerOf(const void *pointer) {
  auto found = machine->slots.find(addressOf(pointer) >> slotBits);
  if (found == machine->slots.end())
    badInput("no device has ", pointer);
  return *machine->gpus[found->second].emulator;
}

void run(const MockFunction &function, LaunchShape shape,
         std::span<const std::byte> arguments) {
  if (sabotage(function.name) && --shape.grid[0] == 0)
    return;
  std::shared_lock lock(machine->mutex);
  try {
    function.kernel->launch(shape, arguments);
  } catch (const Error &error) {
    std::cerr << "the GPU faulted: " << error.what() << '\n';
    machine->gpus[function.device].faulted = true;
  }
}

} // namespace

namespace kernelgen::mock {

void resetHip(const HipSettings &settings) {
  machine = std::make_unique<Machine>(settings);
  current = 0;
  faults.failCall(-1);
}

Faults &hipFaults() { return faults; }
int64_t liveHipResources() { return machine->modules + machine->slots.size(); }
int &currentHipDevice() { return current; }
bool isInsideHip() { return inside; }

HipCapture::HipCapture(Graph &graph) : graph(graph) { capture = this; }
HipCapture::~HipCapture() { capture = nullptr; }

} // namespace kernelgen::mock

extern "C" {

const char *hipGetErrorName(int status) {
  switch (status) {
  case InvalidImage:
    return "hipErrorInvalidImage";
  case LaunchFailure:
    return "hipErrorLaunchFailure";
  default:
    return "hipErrorUnknown";
  }
}

int hipRuntimeGetVersion(int *version) {
  return serve(__func__, [&] {
    *version = 60241134;
    return Success;
  });
}

int hipGetDeviceCount(int *count) {
  return serve(__func__, [&] {
    *count = machine->gpus.size();
    return Success;
  });
}

int hipGetDevicePropertiesR0600(hip::DeviceProperties *properties, int device) {
  return serve(__func__, [&] {
    if (!exists(device))
      return InvalidDevice;
    const MockGpu &gpu = machine->gpus[device];
    *properties = {.name = {"Emulated GPU"}};
    properties->multiprocessorCount = gpu.emulator->unitCount(gpu.arch());
    std::ranges::copy(gpu.targetId, properties->targetId.begin());
    return Success;
  });
}

int hipGetDevice(int *device) {
  return serve(__func__, [&] {
    *device = current;
    return Success;
  });
}

int hipSetDevice(int device) {
  return serve(__func__, [&] {
    if (!exists(device))
      return InvalidDevice;
    current = device;
    return Success;
  });
}

int hipDeviceSynchronize() {
  return serveAlone(__func__, [] {
    return machine->gpus[current].faulted ? LaunchFailure : Success;
  });
}

int hipMalloc(void **pointer, size_t bytes) {
  return serveAlone(__func__, [&] {
    uint64_t slot = 1;
    while (machine->slots.contains(slot))
      ++slot;
    DeviceAddress place =
        (slot << slotBits) + machine->settings.boundary - bytes / 512 * 256;
    Device &device = *machine->gpus[current].emulator;
    device.allocate(strCat("allocation ", slot), bytes, place);
    device.fill(place, std::byte{0xff}, bytes);
    machine->slots[slot] = current;
    *pointer = reinterpret_cast<void *>(place);
    return Success;
  });
}

int hipFree(void *pointer) {
  return serveAlone(__func__, [&] {
    ownerOf(pointer).free(addressOf(pointer));
    machine->slots.erase(addressOf(pointer) >> slotBits);
    return Success;
  });
}

int hipMemcpyHtoD(void *to, const void *from, size_t bytes) {
  return serveAlone(__func__, [&] {
    countTransfer();
    ownerOf(to).write(addressOf(to),
                      {static_cast<const std::byte *>(from), bytes});
    return Success;
  });
}

int hipMemcpyDtoH(void *to, void *from, size_t bytes) {
  return serveAlone(__func__, [&] {
    countTransfer();
    ownerOf(from).read(addressOf(from), {static_cast<std::byte *>(to), bytes});
    return Success;
  });
}

int hipMemsetD8(void *to, unsigned char value, size_t bytes) {
  return serveAlone(__func__, [&] {
    ownerOf(to).fill(addressOf(to), std::byte{value}, bytes);
    return Success;
  });
}

int hipMemcpyDtoDAsync(void *to, void *from, size_t bytes, void *) {
  return serveAlone(__func__, [&] {
    std::vector<std::byte> held(bytes);
    ownerOf(from).read(addressOf(from), held);
    ownerOf(to).write(addressOf(to), held);
    traceQueue(strCat("copy ", bytes));
    spendMicroseconds(bytes >> 20);
    return Success;
  });
}

int hipModuleLoadData(MockModule **module, const void *image) {
  return serveAlone(__func__, [&] {
    Elf64_Ehdr header;
    std::memcpy(&header, image, sizeof header);
    std::span file(static_cast<const std::byte *>(image),
                   header.e_shoff + header.e_shnum * header.e_shentsize);
    if (header.e_ident[EI_ABIVERSION] + 2 >
            machine->settings.newestCodeObject ||
        CodeObject::read(file).arch != machine->gpus[current].arch())
      return InvalidImage;
    *module = new MockModule{current, {file.begin(), file.end()}};
    ++machine->modules;
    return Success;
  });
}

int hipModuleUnload(MockModule *module) {
  return serveAlone(__func__, [&] {
    delete module;
    --machine->modules;
    return Success;
  });
}

int hipModuleGetFunction(MockFunction **function, MockModule *module,
                         const char *name) {
  return serveAlone(__func__, [&] {
    Device &device = *machine->gpus[module->device].emulator;
    *function = &module->functions[name];
    **function = {module->device, name, device.loadKernel(module->file, name)};
    return Success;
  });
}

int hipModuleLaunchKernel(MockFunction *function, unsigned gridX,
                          unsigned gridY, unsigned gridZ, unsigned blockX,
                          unsigned blockY, unsigned blockZ,
                          unsigned sharedBytes, HipCapture *stream,
                          void **parameters, void **extra) {
  return serve(__func__, [&] {
    if (function->device != current)
      return InvalidDevice;
    bool isQueued = isMockQueue(stream);
    if (!isQueued && capture != stream)
      return CaptureUnsupported;
    if (!gridX || !gridY || !gridZ || uint64_t{gridX} * blockX > UINT32_MAX ||
        parameters || addressOf(extra[0]) != hip::BufferPointer ||
        addressOf(extra[2]) != hip::BufferSize ||
        addressOf(extra[4]) != hip::End)
      return InvalidValue;
    const auto *first = static_cast<const std::byte *>(extra[1]);
    auto launch = std::bind_front(
        run, std::cref(*function),
        LaunchShape{
            {gridX, gridY, gridZ}, {blockX, blockY, blockZ}, sharedBytes},
        std::vector(first, first + *static_cast<size_t *>(extra[3])));
    if (isQueued)
      enqueueLaunch(function->name, gridX * gridY * gridZ, launch);
    else if (stream)
      stream->graph.emplace_back(launch);
    else
      launch();
    return Success;
  });
}

} // extern "C"
