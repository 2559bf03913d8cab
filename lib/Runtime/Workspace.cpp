//===- Workspace.cpp - How much workspace a call needs --------------------===//
//
// A server sizes its workspace once, for its largest batch. But a smaller batch
// may take another plan that needs more, so the advertised size is the greatest
// need of any sizes up to the given ones. Branch and bound finds it: interval
// arithmetic bounds the need over a box of sizes, and a box is halved only
// while its bound is above the greatest need seen. Strides and alignments
// span their whole range in every box, so the answer holds for any of them, as
// it does for packed and plain weights.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Runtime/Dispatch.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// No machine has as much, and the regions of a plan cannot overflow below it.
constexpr int64_t maxRegionBytes = int64_t{1} << 56;

class NeedSearch {
public:
  /// Looks only for needs above `floor`.
  NeedSearch(const Dispatcher &dispatcher, const CallSizes &sizes,
             int64_t floor)
      : dispatcher(dispatcher), corner(sizes),
        box(storage.data(), sizes.list().size()),
        shapeBox(box.first(sizes.shapeSizes().size())), seen(floor) {
    for (size_t index = 0; index < box.size(); ++index) {
      auto [name, value] = sizes.list()[index];
      box[index] = {name, index < shapeBox.size() ? Interval{0, value}
                          : name == unitCountName ? Interval{value, value}
                                                  : Interval{0, maxStride}};
    }
    if (dispatcher.target().packings.empty()) {
      search();
      return;
    }
    for (int64_t value : {0, 1}) {
      packed = value != 0;
      shapeBox.back().range = {value, value};
      search();
    }
  }

  /// Some sizes really need this much, unless it is the floor.
  int64_t greatestSeen() const { return seen; }
  /// No sizes need more.
  int64_t upperBound() const { return std::max(seen, unexplored); }

private:
  void search() {
    int64_t bound = boundOverBox();
    if (bound > seen)
      seen = std::max(seen, needAtCorner());
    if (bound <= seen)
      return;
    auto widest =
        std::ranges::max_element(shapeBox, {}, [](const NamedInterval &size) {
          return size.range.high - size.range.low;
        });
    if (splitsLeft == 0 || widest == shapeBox.end() ||
        widest->range.low == widest->range.high) {
      unexplored = std::max(unexplored, bound);
      return;
    }
    --splitsLeft;
    Interval whole = widest->range;
    int64_t middle = whole.low + (whole.high - whole.low) / 2;
    for (Interval half :
         {Interval{middle + 1, whole.high}, Interval{whole.low, middle}}) {
      widest->range = half;
      search();
    }
    widest->range = whole;
  }

  int64_t needAtCorner() {
    for (size_t index = 0; index < shapeBox.size(); ++index)
      corner.list()[index].value = shapeBox[index].range.high;
    const Plan *plan = dispatcher.findPlan(corner);
    return plan ? layOutWorkspace(*plan, corner).bytes : 0;
  }

  int64_t boundOverBox() const {
    int64_t bound = 0;
    for (const Plan &plan : dispatcher.target().plans) {
      if (plan.packed != packed)
        continue;
      Interval serves = plan.when.bounds(box);
      if (serves.low == 0 && serves.high == 0)
        continue;
      int64_t bytes = 0;
      for (const WorkspaceRegion &region : plan.workspace)
        bytes = roundUp(bytes, workspaceAlignment) +
                std::clamp<int64_t>(region.bytes.bounds(box).high, 0,
                                    maxRegionBytes);
      bound = std::max(bound, bytes);
      if (serves.low > 0 || serves.high < 0)
        break;
    }
    return bound;
  }

  const Dispatcher &dispatcher;
  CallSizes corner;
  std::array<NamedInterval, CallSizes::capacity> storage;
  std::span<NamedInterval> box;
  /// The part of the box that is halved.
  std::span<NamedInterval> shapeBox;
  int64_t seen;
  int64_t unexplored = 0;
  bool packed = false;
  /// A threshold takes one split for each bit of a size. Only a predicate such
  /// as `m % 2` uses them all, and then the bound is safe but may be loose.
  int splitsLeft = 1024;
};

} // namespace

WorkspaceLayout layOutWorkspace(const Plan &plan, const CallSizes &sizes) {
  WorkspaceLayout layout;
  for (size_t index = 0; index < plan.workspace.size(); ++index) {
    const WorkspaceRegion &region = plan.workspace[index];
    int64_t bytes = region.bytes.evaluate(sizes.list());
    if (bytes < 0 || bytes > maxRegionBytes)
      badInput("workspace region '", region.name, "' has ", bytes,
               " bytes with ", sizes.str(), "; it must have from 0 to 2^56");
    layout.offsets.at(index) = roundUp(layout.bytes, workspaceAlignment);
    layout.bytes = layout.offsets[index] + bytes;
  }
  return layout;
}

int64_t Dispatcher::workspaceBytes(const CallSizes &sizes) const {
  return NeedSearch(*this, sizes, 0).upperBound();
}

void Dispatcher::checkWorkspace(const CallSizes &sizes, int64_t bytes) const {
  if (bytes < 0 || NeedSearch(*this, sizes, bytes).greatestSeen() > bytes)
    badInput("the workspace has ", bytes, " bytes; with ", sizes.str(),
             " it must have ", workspaceBytes(sizes));
}

} // namespace kernelgen
