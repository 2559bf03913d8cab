//===- Invocation.h - A call that owns its memory ---------------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_INVOCATION_H
#define KERNELGEN_RUNTIME_INVOCATION_H

#include "kernelgen/Runtime/Program.h"
#include "kernelgen/Runtime/TensorFile.h"

namespace kernelgen {

/// Repeated over outputs and the workspace before a run. It reads as NaN in
/// bf16, fp16 and f32, and as a far-off index (not -1, which has a meaning).
inline constexpr uint16_t poisonPattern = 0xffa5;

/// Addresses for the emulator, by the name of a tensor or "workspace".
using Placements = std::map<std::string, DeviceAddress>;

struct InvocationOptions {
  const Plan *forcedPlan = nullptr;
  Placements places;
  /// Without poison, the emulator pays only for the pages that a call uses.
  bool poisonWorkspace = true;
};

/// Device memory that is freed when this goes. Empty memory is null.
class DeviceBuffer {
public:
  DeviceBuffer(Device &device, std::string_view name, int64_t bytes,
               std::optional<DeviceAddress> place = std::nullopt);
  DeviceBuffer(const DeviceBuffer &) = delete;
  DeviceBuffer &operator=(const DeviceBuffer &) = delete;
  ~DeviceBuffer();

  DeviceAddress address() const { return start; }
  int64_t bytes() const { return size; }

  void write(std::span<const std::byte> from, int64_t offset = 0);
  void read(std::span<std::byte> to, int64_t offset = 0) const;
  void poison();

  template <typename Element>
  std::vector<Element> readAll() const {
    std::vector<Element> elements(size / sizeof(Element));
    read(std::as_writable_bytes(std::span(elements)));
    return elements;
  }

private:
  Device &device;
  int64_t size;
  DeviceAddress start = 0;
};

/// The tensors and workspace of one call, for `run`, `verify` and tests. Inputs
/// start as zeros.
class Invocation {
public:
  Invocation(const Program &program, const CallSizes &sizes,
             const InvocationOptions &options = {});

  /// Takes the sizes and the inputs from a file.
  Invocation(const Program &program, const TensorFile &inputs,
             const InvocationOptions &options = {});

  const CallSizes &sizes() const { return callSizes; }
  const Plan &plan() const { return chosenPlan; }

  /// The tensors that the call writes.
  std::vector<const TensorSpec *> outputs() const;

  DeviceBuffer &buffer(std::string_view name);

  /// Poisons the outputs and the workspace, and launches.
  void run();

private:
  const Program &program;
  CallSizes callSizes;
  InvocationOptions options;
  const Plan &chosenPlan;
  std::map<std::string, DeviceBuffer, std::less<>> buffers;
  std::optional<DeviceBuffer> workspace;
};

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_INVOCATION_H
