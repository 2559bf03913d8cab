//===- Dispatch.h - From tensors to sizes and a plan ------------*- C++ -*-===//
//
// Nothing here touches a device, and only a failure allocates.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_RUNTIME_DISPATCH_H
#define KERNELGEN_RUNTIME_DISPATCH_H

#include "kernelgen/Runtime/Strides.h"

#include <optional>
#include <span>

namespace kernelgen {

/// Of the workspace, and of each region in it.
inline constexpr int64_t workspaceAlignment = 256;

/// One entry for each of the manifest's tensors, in its order.
using CallTensors = std::span<const std::optional<TensorRef>>;

/// The value of each name in one call. It must not outlive its Dispatcher.
class CallSizes {
public:
  static constexpr size_t capacity =
      maxSizes + maxTensors + 1 + maxStridedTensors * maxRank;

  /// Everything that an expression can name: the shape sizes, `units`, then the
  /// strides and alignments.
  std::span<const NamedSize> list() const { return {entries.data(), count}; }
  std::span<NamedSize> list() { return {entries.data(), count}; }

  /// The target's sizes, and the presence of each optional tensor.
  std::span<const NamedSize> shapeSizes() const {
    return list().first(shapeCount);
  }

  /// The shape sizes: "tokens=5, topk=8".
  std::string str() const;

private:
  friend class Dispatcher;

  void append(NamedSize size) { entries.at(count++) = size; }

  std::array<NamedSize, capacity> entries;
  size_t count = 0;
  size_t shapeCount = 0;
};

/// Where a plan's regions start in the workspace, and where the last one ends.
struct WorkspaceLayout {
  std::array<int64_t, maxRegions> offsets{};
  int64_t bytes = 0;
};

WorkspaceLayout layOutWorkspace(const Plan &plan, const CallSizes &sizes);

std::vector<int64_t> shapeOf(const TensorSpec &tensor, const CallSizes &sizes);
bool isPresent(const TensorSpec &tensor, const CallSizes &sizes);

/// Answers questions about one target of a manifest, which must outlive it.
class Dispatcher {
public:
  Dispatcher(const Manifest &manifest, const TargetSpec &target,
             int64_t unitCount);
  Dispatcher(const Dispatcher &) = delete;
  Dispatcher &operator=(const Dispatcher &) = delete;

  const TargetSpec &target() const { return targetSpec; }
  std::span<const TensorSpec> tensors() const { return tensorSpecs; }

  /// Takes the sizes from the shapes of the tensors that are there, and checks
  /// those tensors' types, shapes and strides. Outputs may be left out.
  CallSizes bindSizes(CallTensors tensors) const;

  /// Takes the sizes by name. An optional tensor is absent unless its
  /// `has_<name>` is given as 1.
  CallSizes bindSizes(const Sizes &values,
                      const TensorLayouts &layouts = {}) const;

  /// The first plan whose predicate holds, or null.
  const Plan *findPlan(const CallSizes &sizes) const;
  const Plan &choosePlan(const CallSizes &sizes) const;

  /// Enough for these sizes and for all smaller ones, whatever the strides
  /// and whichever plans they take.
  int64_t workspaceBytes(const CallSizes &sizes) const;
  /// Refuses less than `workspaceBytes`, at a fraction of its cost.
  void checkWorkspace(const CallSizes &sizes, int64_t bytes) const;

private:
  void endShapeSizes(CallSizes &sizes) const;
  void appendLayout(size_t tensor, const Footprint &footprint,
                    CallSizes &sizes) const;

  const std::vector<TensorSpec> &tensorSpecs;
  const TargetSpec &targetSpec;
  int64_t unitCount;
  /// Each tensor's `has_<name>`, kept here so that CallSizes can point at it.
  std::vector<std::string> presenceNames;
  /// Likewise each strided tensor's strides, then its alignment.
  std::vector<std::vector<std::string>> layoutNames;
  /// For each of the target's sizes, the tensors and axes that can bind it.
  std::vector<std::vector<std::pair<size_t, size_t>>> bindings;
};

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_DISPATCH_H
