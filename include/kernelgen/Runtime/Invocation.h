//===- Invocation.h - A call that owns its memory ---------------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_INVOCATION_H
#define KERNELGEN_RUNTIME_INVOCATION_H

#include "kernelgen/Runtime/DeviceBuffer.h"
#include "kernelgen/Runtime/Program.h"
#include "kernelgen/Runtime/TensorFile.h"

namespace kernelgen {

/// Addresses for the emulator, by the name of a tensor or "workspace".
using Placements = std::map<std::string, DeviceAddress>;

struct InvocationOptions {
  const Plan *forcedPlan = nullptr;
  Placements places;
  /// Without poison, the emulator pays only for the pages that a call uses.
  bool poisonWorkspace = true;
  /// These replace any strides that the sizes were bound with.
  TensorLayouts layouts;
  /// Packs the weights if a plan for packed ones serves the sizes. A forced
  /// plan settles that itself.
  bool pack = false;
  /// If set, the call reads only these slices of what it packs. Of a large
  /// tensor, only they are packed.
  std::optional<std::set<int64_t>> slicesInUse;
  CallScalars scalars;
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

  /// It holds the tensor plain, even if the call packs it.
  DeviceBuffer &buffer(std::string_view name);

  /// Poisons the outputs and the workspace, packs, launches, and checks that
  /// the gaps of strided tensors are untouched.
  void run();

private:
  TensorRef pack(size_t index, const TensorRef &plain);

  const Program &program;
  CallSizes callSizes;
  InvocationOptions options;
  const Plan &chosenPlan;
  std::map<std::string, DeviceBuffer, std::less<>> buffers, packedBuffers;
  std::optional<DeviceBuffer> workspace;
};

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_INVOCATION_H
