//===- Dispatch.h - From tensors to sizes and a plan ------------*- C++ -*-===//
//
// Nothing here touches a device, and only a failure allocates.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_RUNTIME_DISPATCH_H
#define KERNELGEN_RUNTIME_DISPATCH_H

#include "kernelgen/Runtime/Device.h"
#include "kernelgen/Runtime/Manifest.h"

#include <optional>
#include <span>

namespace kernelgen {

inline constexpr uint64_t tensorAlignment = 16;
/// Of the workspace, and of each region in it.
inline constexpr int64_t workspaceAlignment = 256;

/// One of the caller's tensors. An empty one may have any address.
struct TensorRef {
  DataType type = DataType::BF16;
  std::span<const int64_t> shape;
  DeviceAddress address = 0;
};

/// One entry for each of the manifest's tensors, in its order.
using CallTensors = std::span<const std::optional<TensorRef>>;

/// The value of each size in one call. It must not outlive its Dispatcher.
class CallSizes {
public:
  static constexpr size_t capacity = maxSizes + maxTensors;

  void append(NamedSize size) { entries.at(count++) = size; }
  std::span<const NamedSize> list() const { return {entries.data(), count}; }

  /// "tokens=5, topk=8".
  std::string str() const;

private:
  std::array<NamedSize, capacity> entries;
  size_t count = 0;
};

/// Where a plan's regions start in the workspace, and where the last one ends.
struct WorkspaceLayout {
  std::array<int64_t, maxRegions> offsets{};
  int64_t bytes = 0;
};

WorkspaceLayout layOutWorkspace(const Plan &plan, const CallSizes &sizes);

std::vector<int64_t> shapeOf(const TensorSpec &tensor, const CallSizes &sizes);

/// Answers questions about one target of a manifest, which must outlive it.
class Dispatcher {
public:
  Dispatcher(const Manifest &manifest, const TargetSpec &target);
  Dispatcher(const Dispatcher &) = delete;
  Dispatcher &operator=(const Dispatcher &) = delete;

  const TargetSpec &target() const { return targetSpec; }
  std::span<const TensorSpec> tensors() const { return tensorSpecs; }

  /// Takes the sizes from the shapes of the tensors that are there, and checks
  /// those tensors' types and shapes. Outputs may be left out.
  CallSizes bindSizes(CallTensors tensors) const;

  /// Takes the sizes by name. An optional tensor is absent unless its
  /// `has_<name>` is given as 1.
  CallSizes bindSizes(const Sizes &values) const;

  /// The first plan whose predicate holds, or null.
  const Plan *findPlan(const CallSizes &sizes) const;
  const Plan &choosePlan(const CallSizes &sizes) const;

  /// Enough for these sizes and for all smaller ones, whichever plans they
  /// take.
  int64_t workspaceBytes(const CallSizes &sizes) const;
  /// Refuses less than `workspaceBytes`, at a fraction of its cost.
  void checkWorkspace(const CallSizes &sizes, int64_t bytes) const;

private:
  const std::vector<TensorSpec> &tensorSpecs;
  const TargetSpec &targetSpec;
  /// Each tensor's `has_<name>`, kept here so that CallSizes can point at it.
  std::vector<std::string> presenceNames;
  /// For each of the target's sizes, the tensors and axes that can bind it.
  std::vector<std::vector<std::pair<size_t, size_t>>> bindings;
};

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_DISPATCH_H
