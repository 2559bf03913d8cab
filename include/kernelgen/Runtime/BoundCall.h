//===- BoundCall.h - A checked call, less its addresses ---------*- C++ -*-===//
//
// Checking shapes, choosing a plan and evaluating its expressions is most of
// what a launch costs the host, and none of it depends on where tensors lie. A
// caller that repeats its shapes does that once, with Program::bind.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_RUNTIME_BOUNDCALL_H
#define KERNELGEN_RUNTIME_BOUNDCALL_H

#include "kernelgen/Runtime/Device.h"
#include "kernelgen/Runtime/Manifest.h"

namespace kernelgen {

/// Those of the manifest's tensors, in its order, and last the workspace's.
using CallAddresses = std::array<DeviceAddress, maxTensors + 1>;
inline constexpr size_t workspaceSlot = maxTensors;

using ArgumentBuffer =
    std::array<std::byte, maxArguments * sizeof(uint64_t) +
                              maxTensorMaps * (sizeof(TensorMap::Encoded) +
                                               alignof(TensorMap::Encoded))>;

/// An argument of a kernel that holds an address.
struct PointerArgument {
  /// In CallAddresses. With none, the pointer is null.
  std::optional<size_t> slot;
  int64_t offset = 0;
  /// Passed in place of the pointer. Its own address is not used.
  std::optional<TensorMap> map;
  /// For messages.
  std::string_view name;
  /// In bytes, among the kernel's arguments.
  size_t position = 0;

  void write(const Device &device, const CallAddresses &addresses,
             ArgumentBuffer &arguments) const;
};

/// It must not outlive its Program. Threads may share it.
class BoundCall {
public:
  /// For this call alone: a smaller one may need more.
  int64_t workspaceBytes() const { return workspace; }

  /// Whether tensors there are aligned as the bound ones were, and overlap only
  /// as they did. If not, the call may still be valid, but must be bound anew.
  bool accepts(const CallAddresses &addresses) const;

  /// The addresses must be accepted. The workspace must be aligned, and apart
  /// from the tensors.
  void launch(const CallAddresses &addresses, Stream stream) const;

private:
  friend class Program;

  /// A tensor that is not empty, where it was bound.
  struct Extent {
    size_t slot = 0;
    DeviceAddress address = 0;
    uint64_t bytes = 0;
    bool written = false;
  };

  struct Step {
    DeviceKernel *kernel = nullptr;
    LaunchShape shape;
    std::vector<std::byte> arguments;
    std::vector<PointerArgument> pointers;
  };

  const Device *device = nullptr;
  int64_t workspace = 0;
  std::vector<Extent> extents;
  std::vector<Step> steps;
};

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_BOUNDCALL_H
