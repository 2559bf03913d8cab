//===- Emulator.cpp - Runs AMD code objects on the CPU --------------------===//

#include "kernelgen/Emulator/Emulator.h"

#include "Grid.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace emu {
namespace {

constexpr u32 maxThreadsInWorkgroup = 1024;
constexpr u32 maxGridHeight = 65535;
constexpr u32 maxScratchBytes = 256 << 10;
constexpr u32 maxArgumentBytes = 1 << 20;

void checkShape(const Program &program, const LaunchShape &shape) {
  const KernelCode &kernel = program.kernel;
  u32 maxThreads = maxThreadsInWorkgroup;
  if (kernel.metadata.maxThreads)
    maxThreads = std::min(maxThreads, kernel.metadata.maxThreads);
  auto [x, y, z] = shape.block;
  if (!x || !y || !z || std::max({x, y, z}) > maxThreads ||
      x * y * z > maxThreads)
    badInput("a block of ", x, ',', y, ',', z, " threads does not suit kernel ",
             kernel.name, ", which takes from 1 to ", maxThreads, " in all");

  auto [width, height, depth] = shape.grid;
  if (!width || !height || !depth || width > UINT32_MAX / x ||
      std::max(height, depth) > maxGridHeight)
    badInput("a grid of ", width, ',', height, ',', depth,
             " workgroups is out of range: x takes from 1 to ", UINT32_MAX / x,
             " with this block, and y and z from 1 to ", maxGridHeight);

  u64 ldsBytes = u64{kernel.descriptor.ldsBytes} + shape.dynamicLdsBytes;
  if (ldsBytes > program.arch.maxLdsBytes)
    badInput("kernel ", kernel.name, " would have ", ldsBytes,
             " bytes of LDS; ", program.processor, " allows ",
             program.arch.maxLdsBytes);
  if (kernel.descriptor.scratchBytes > maxScratchBytes)
    badInput("kernel ", kernel.name, " asks for ",
             kernel.descriptor.scratchBytes,
             " bytes of scratch a thread; the limit is ", maxScratchBytes);
}

u64 dimensionsOf(const LaunchShape &shape) {
  unsigned count = 3;
  while (count > 1 && shape.grid[count - 1] == 1 && shape.block[count - 1] == 1)
    --count;
  return count;
}

/// Those not named here, such as offsets and remainders, are zero.
u64 hiddenArgument(std::string_view kind, const LaunchShape &shape) {
  for (unsigned axis = 0; axis < 3; ++axis) {
    if (kind == strCat("hidden_block_count_", "xyz"[axis]))
      return shape.grid[axis];
    if (kind == strCat("hidden_group_size_", "xyz"[axis]))
      return shape.block[axis];
  }
  if (kind == "hidden_grid_dims")
    return dimensionsOf(shape);
  return kind == "hidden_dynamic_lds_size" ? shape.dynamicLdsBytes : 0;
}

std::vector<std::byte> argumentSegment(const KernelCode &kernel,
                                       const LaunchShape &shape,
                                       std::span<const std::byte> given) {
  u64 segmentBytes = kernel.descriptor.kernargBytes;
  u64 explicitBytes = kernel.metadata.arguments.empty() ? segmentBytes : 0;
  for (const KernelArgument &argument : kernel.metadata.arguments) {
    u64 end = u64{argument.offset} + argument.size;
    segmentBytes = std::max(segmentBytes, end);
    if (!argument.isHidden())
      explicitBytes = std::max(explicitBytes, end);
  }
  if (segmentBytes > maxArgumentBytes)
    badInput("kernel ", kernel.name, " declares ", segmentBytes,
             " bytes of arguments; the limit is ", maxArgumentBytes);
  // The caller may have padded its arguments, as a C struct would be.
  if (given.size() < explicitBytes || given.size() >= explicitBytes + 8)
    badInput("kernel ", kernel.name, " takes ", explicitBytes,
             " bytes of arguments, but was given ", given.size());

  // Compilers widen their loads of arguments, and count on padding after them.
  std::vector<std::byte> segment(segmentBytes + 64);
  std::ranges::copy(given, segment.begin());
  for (const KernelArgument &argument : kernel.metadata.arguments) {
    if (!argument.isHidden())
      continue;
    u64 value = hiddenArgument(argument.kind, shape);
    std::memcpy(&segment[argument.offset], &value, std::min(argument.size, 8U));
  }
  return segment;
}

/// HSA's hsa_kernel_dispatch_packet_t.
std::array<u32, 16> dispatchPacket(const KernelCode &kernel,
                                   const LaunchShape &shape) {
  std::array<u32, 16> packet{};
  packet[0] = dimensionsOf(shape) << 16;
  packet[1] = shape.block[0] | shape.block[1] << 16;
  packet[2] = shape.block[2];
  for (unsigned axis = 0; axis < 3; ++axis)
    packet[3 + axis] = shape.grid[axis] * shape.block[axis];
  packet[7] = kernel.descriptor.ldsBytes + shape.dynamicLdsBytes;
  std::memcpy(&packet[10], &argumentAddress, sizeof argumentAddress);
  return packet;
}

void addCounts(EmulatorStatistics &statistics, const Program &program,
               std::span<const EmulatorCounts> counts) {
  std::span<const Instruction> code = program.code();
  KernelStatistics &kernel =
      statistics.kernels[program.processor][program.kernel.name];
  if (!std::ranges::equal(kernel.code, code, {}, &InstructionStatistics::text,
                          &Instruction::text)) {
    kernel = {};
    for (const Instruction &instruction : code)
      kernel.code.push_back(
          {{}, instruction.address, instruction.text, instruction.isInHotLoop});
  }
  for (size_t i = 0; i < code.size(); ++i) {
    kernel.code[i] += counts[i];
    if (code[i].isInHotLoop)
      kernel.hotLoop += counts[i];
    kernel += counts[i];
    statistics += counts[i];
  }
}

class EmulatedKernel : public DeviceKernel {
public:
  EmulatedKernel(CodeObject object, std::string_view name, const Memory &memory,
                 const EmulatorOptions &options)
      : program(object, object.kernel(name)), image(std::move(object.image)),
        memory(memory), options(options) {}

  void launch(const LaunchShape &shape,
              std::span<const std::byte> arguments) override {
    checkShape(program, shape);
    std::vector segment = argumentSegment(program.kernel, shape, arguments);
    std::array packet = dispatchPacket(program.kernel, shape);

    std::vector<Region> regions = memory.regions();
    auto map = [&](const char *name, u64 base, std::span<std::byte> bytes) {
      regions.push_back(
          {name, base, bytes.size(), bytes.data(), /*writable=*/false});
    };
    map("dispatch packet", packetAddress,
        std::as_writable_bytes(std::span(packet)));
    map("kernel arguments", argumentAddress, segment);
    map("code object", imageAddress, image);

    std::vector<EmulatorCounts> counts =
        runGrid(program, options, shape, regions);
    if (options.statistics)
      addCounts(*options.statistics, program, counts);
  }

private:
  Program program;
  std::vector<std::byte> image;
  const Memory &memory;
  const EmulatorOptions &options;
};

class Emulator : public Device {
public:
  explicit Emulator(const EmulatorOptions &options) : options(options) {}

  int64_t unitCount(std::string_view arch) const override {
    return chipNamed(arch).units;
  }

  DeviceAddress allocate(std::string_view name, uint64_t bytes,
                         std::optional<DeviceAddress> place) override {
    return memory.allocate(name, bytes, place);
  }

  void free(DeviceAddress address) override { memory.free(address); }

  void write(DeviceAddress to, std::span<const std::byte> from) override {
    std::ranges::copy(from, memory.bytesAt(to, from.size()).begin());
  }

  void read(DeviceAddress from, std::span<std::byte> to) override {
    std::ranges::copy(memory.bytesAt(from, to.size()), to.begin());
  }

  void fill(DeviceAddress to, std::byte value, uint64_t bytes) override {
    std::ranges::fill(memory.bytesAt(to, bytes), value);
  }

  std::unique_ptr<DeviceKernel>
  loadKernel(std::span<const std::byte> codeObject,
             std::string_view name) override {
    return std::make_unique<EmulatedKernel>(CodeObject::read(codeObject), name,
                                            memory, options);
  }

private:
  EmulatorOptions options;
  Memory memory;
};

} // namespace
} // namespace emu

std::unique_ptr<Device> createEmulator(const EmulatorOptions &options) {
  return std::make_unique<emu::Emulator>(options);
}

} // namespace kernelgen
