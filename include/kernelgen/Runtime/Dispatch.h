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

/// What a call gives for the manifest's scalars, in its order.
using CallScalars = std::array<std::optional<float>, maxScalars>;

/// The value of each name in one call. It must not outlive its Dispatcher.
class CallSizes {
public:
  static constexpr size_t capacity =
      maxSizes + maxTensors + 2 + maxStridedTensors * maxRank;

  /// Everything that an expression can name: the shape sizes, `units`, then the
  /// strides and alignments.
  std::span<const NamedSize> list() const { return {entries.data(), count}; }
  std::span<NamedSize> list() { return {entries.data(), count}; }

  /// The target's sizes, the presence of each optional tensor, and `packed` if
  /// the target packs.
  std::span<const NamedSize> shapeSizes() const {
    return list().first(shapeCount);
  }

  bool isPacked() const;

  /// The shape sizes: "tokens=5, topk=8".
  std::string str() const;

private:
  friend class Dispatcher;

  void append(NamedSize size) { entries.at(count++) = size; }

  std::array<NamedSize, capacity> entries;
  size_t count = 0;
  size_t shapeCount = 0;
  /// The last shape size is `packed`.
  bool mayPack = false;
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

  /// Refuses a name that no tensor has.
  size_t indexOf(std::string_view tensor) const;
  /// Refuses a name that no scalar has, or has been given already, and a value
  /// that is no finite f32.
  void give(CallScalars &scalars, std::string_view name, double value) const;
  /// What the call gives, or else the default.
  float valueOf(std::string_view scalar, const CallScalars &given) const;
  /// Null unless this target packs the tensor of that index.
  const Packing *packingOf(size_t tensor) const { return packings[tensor]; }
  /// Tells a packed tensor from those of other targets, shapes and releases.
  const std::string &layoutTag(size_t tensor) const { return tags[tensor]; }

  /// Takes the sizes from the shapes of the tensors that are there, and checks
  /// those tensors' types, shapes, strides and layouts. Outputs may be left
  /// out.
  CallSizes bindSizes(CallTensors tensors) const;

  /// Checks a tensor of constant shape on its own, and gives its strides.
  CallSizes checkConstant(size_t index, const TensorRef &tensor) const;

  /// Takes the sizes by name. An optional tensor is absent unless its
  /// `has_<name>` is given as 1, and weights are plain unless `packed` is.
  CallSizes bindSizes(const Sizes &values,
                      const TensorLayouts &layouts = {}) const;

  /// The first plan for the weights' layout whose predicate holds, or null.
  const Plan *findPlan(const CallSizes &sizes) const;
  const Plan &choosePlan(const CallSizes &sizes) const;

  /// Enough for these sizes and for all smaller ones, whatever the strides
  /// and layouts and whichever plans they take.
  int64_t workspaceBytes(const CallSizes &sizes) const;
  /// Refuses less than `workspaceBytes`, at a fraction of its cost.
  void checkWorkspace(const CallSizes &sizes, int64_t bytes) const;

private:
  void checkPartners(CallTensors tensors) const;
  bool checkLayouts(CallTensors tensors) const;
  void endShapeSizes(CallSizes &sizes, bool packed) const;
  void appendLayout(size_t tensor, const Footprint &footprint,
                    CallSizes &sizes) const;
  size_t indexOfScalar(std::string_view name) const;

  const std::vector<TensorSpec> &tensorSpecs;
  const std::vector<ScalarSpec> &scalarSpecs;
  const TargetSpec &targetSpec;
  int64_t unitCount;
  /// Each tensor's `has_<name>`, kept here so that CallSizes can point at it.
  std::vector<std::string> presenceNames;
  /// Likewise each strided tensor's strides, then its alignment.
  std::vector<std::vector<std::string>> layoutNames;
  std::vector<const Packing *> packings;
  std::vector<std::string> tags;
  /// For each of the target's sizes, the tensors and axes that can bind it.
  std::vector<std::vector<std::pair<size_t, size_t>>> bindings;
};

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_DISPATCH_H
