//===- Program.h - One target of a bundle, on a device ----------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_PROGRAM_H
#define KERNELGEN_RUNTIME_PROGRAM_H

#include "kernelgen/Runtime/BoundCall.h"
#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Runtime/Dispatch.h"

namespace kernelgen {

struct Workspace {
  DeviceAddress address = 0;
  int64_t bytes = 0;
};

/// It must not outlive the bundle or the device.
class Program {
public:
  /// Loads every kernel, so that no call has to.
  Program(const Bundle &bundle, const TargetSpec &target, Device &device);

  const Dispatcher &dispatcher() const { return dispatch; }
  Device &device() const { return owner; }

  /// Checks the whole call, and only then launches its plan. It changes no
  /// state here, and allocates only to fail. A `forced` plan of this target
  /// runs whatever its predicate says, and needs only its own workspace.
  void launch(CallTensors tensors, Workspace workspace,
              const Plan *forced = nullptr, Stream stream = nullptr,
              const CallScalars &scalars = {}) const;

  /// Checks a call as `launch` does, and keeps it for launching any number of
  /// times.
  BoundCall bind(CallTensors tensors, const CallScalars &scalars = {}) const;

  /// Packs the tensor of that index into `memory`, and returns what calls then
  /// pass for it. With `slice`, only that part is packed.
  TensorRef pack(size_t tensor, const TensorRef &plain, Workspace memory,
                 Stream stream = nullptr,
                 std::optional<int64_t> slice = std::nullopt) const;

private:
  Dispatcher dispatch;
  Device &owner;
  DeviceLimits limits;
  /// In the order of the target's kernels.
  std::vector<std::unique_ptr<DeviceKernel>> kernels;
};

/// An absent tensor's is null.
CallAddresses addressesOf(CallTensors tensors, DeviceAddress workspace = 0);

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_PROGRAM_H
