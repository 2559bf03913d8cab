//===- LayOutShared.cpp - A swizzle for each shared tile ------------------===//

#include "kernelgen/Builder/Memory.h"
#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Transforms/Passes.h"

#include "mlir/IR/Iterators.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kernelgen {

#define GEN_PASS_DEF_LAYOUTSHARED
#include "kernelgen/Transforms/Passes.h.inc"

namespace {

/// Everything that touches one allocation.
struct Uses {
  /// The allocation and its slices.
  SmallVector<Value> aliases;
  SmallVector<Value> descriptors;
  std::vector<SharedAccess> accesses;
  /// Whether data decides an address, so that no swizzle is known to help.
  bool isIndexed = false;
  /// Whether the copy engine or the matrix unit dictates the swizzle.
  bool needsPanels = false;
  /// Whether the tensor data mover fills it, which can only pad.
  bool isMoved = false;

  void addAccess(const kg::Place &place, Type data, bool isRead) {
    isIndexed |= place.isIndexed(Row) || place.isIndexed(Col);
    if (kg::isTile(data))
      accesses.push_back({kg::layoutOf(data), isRead});
  }

  void collect(Value memory) {
    if (llvm::is_contained(aliases, memory))
      return;
    aliases.push_back(memory);
    for (Operation *user : memory.getUsers())
      TypeSwitch<Operation *>(user)
          .Case([&](kg::SliceOp op) { collect(op); })
          .Case<kg::CopyOp, kg::MmaOp, kg::TransposeOp>(
              [&](auto) { needsPanels = true; })
          .Case([&](kg::IssueOp op) {
            descriptors.push_back(op.getDescriptor());
            isMoved = true;
            // One descriptor pads both of its slots alike.
            for (Value slot : op->getOperands().drop_front())
              if (auto slice = slot.getDefiningOp<kg::SliceOp>())
                collect(slice.getRing());
          })
          .Case([&](kg::LoadToSharedOp op) {
            unsigned waves = op->getParentOfType<kg::KernelOp>().getWaves();
            const Architecture &arch = kg::targetOf(op).arch();
            isMoved = arch.staging == Staging::TensorMover;
            if (!isMoved)
              accesses.push_back(
                  {kg::fetchLayout(arch, waves, op.getSlot().getType()),
                   false});
          })
          .Case([&](kg::LoadOp op) {
            if (auto transposed = kg::asTransposedLoad(op))
              accesses.push_back({transposed->read, true});
            else
              addAccess(op.getPlace(), op.getType(), true);
          })
          .Case<kg::StoreOp, kg::AtomicOp>([&](auto op) {
            addAccess(op.getPlace(), op.getValue().getType(), false);
          });
  }
};

/// Loading from a shared tile's transpose is transposing what is loaded.
void lookThroughTransposes(kg::LoadOp load) {
  kg::Place place = load.getPlace();
  auto transpose = place.memory.getDefiningOp<kg::TransposeOp>();
  if (!transpose)
    return;
  ImplicitLocOpBuilder builder(load.getLoc(), load);
  auto turn = [&](Value value) {
    return kg::isTile(value.getType()) ? Val(builder, value).transpose().value()
                                       : value;
  };
  Type type = load.getType();
  if (kg::isTile(type))
    type = kg::tileType(kg::layoutOf(type).transposed(), kg::elementOf(type));
  Value row = turn(place.coordinates[Col]), col = turn(place.coordinates[Row]);
  auto turned = kg::LoadOp::create(builder, type, transpose.getSource(), row,
                                   col, place.inside[Col], place.inside[Row]);
  load.replaceAllUsesWith(turn(turned));
  load.erase();
  lookThroughTransposes(turned);
}

void applySwizzle(const Uses &uses, const Swizzle &swizzle) {
  for (Value alias : uses.aliases)
    alias.setType(cast<kg::SharedType>(alias.getType()).withSwizzle(swizzle));
  for (Value descriptor : uses.descriptors) {
    auto old = cast<kg::DescriptorType>(descriptor.getType());
    descriptor.setType(kg::DescriptorType::get(
        old.getContext(), old.getTile().withSwizzle(swizzle),
        old.getGatherRows(), old.getRowsInside(), old.getColsInside()));
  }
}

/// Each column bit that flips doubles the addresses that a lane keeps. Where
/// operands take twice the registers, spare memory is better spent on padding.
bool prefersPadding(kg::KernelOp kernel) {
  const Architecture &arch = kg::targetOf(kernel).arch();
  int64_t bytes = 0;
  kernel.walk([&](kg::AllocOp alloc) {
    bytes += alloc.getType().getSlots() * alloc.getType().getSlotBytes();
  });
  return llvm::is_contained(arch.atoms.front().operand.lanes, TileBit{}) &&
         bytes <= arch.sharedBytes * 3 / 4;
}

/// Padding and at most one flip, if that is as good as `flipped`.
Swizzle padInstead(const SharedTile &tile, const Swizzle &flipped,
                   const BankModel &model) {
  int64_t line = model.banks * 4 / tile.elementBytes;
  int64_t vector = kg::copyBytes / tile.elementBytes;
  int64_t most = countConflicts(tile, flipped, model);
  if (tile.shape[Col] < line || flipped.flips.empty())
    return flipped;
  Swizzle padded{vector, {}};
  while (countConflicts(tile, padded, model) > most) {
    if (padded.flips.size() == log2Of(tile.shape[Row]))
      return flipped;
    padded.flips.assign(padded.flips.size() + 1, 0);
    padded.flips.back() = line / 2;
  }
  return padded;
}

struct LayOutShared : impl::LayOutSharedBase<LayOutShared> {
  void runOnOperation() override {
    const BankModel &banks = kg::targetOf(getOperation()).arch().banks;
    bool pads = prefersPadding(getOperation());
    getOperation().walk(lookThroughTransposes);
    getOperation().walk([](kg::ScrubOp op) {
      while (auto turn = op.getTile().getDefiningOp<kg::TransposeOp>())
        op.getTileMutable().assign(turn.getSource());
    });
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>(
        [](kg::TransposeOp op) {
          if (op.use_empty())
            op.erase();
        });
    getOperation().walk([&](kg::AllocOp alloc) {
      kg::SharedType type = alloc.getType();
      Uses uses;
      uses.collect(alloc);
      if (uses.needsPanels)
        return applySwizzle(
            uses, choosePanels(type.getShape(), kg::elementBytesOf(type)));
      if (type.getSwizzleAttr() || uses.isIndexed)
        return;
      SharedTile tile{type.getShape(), kg::elementBytesOf(type), uses.accesses};
      if (uses.isMoved)
        return applySwizzle(uses, type.getRowBytes() < kg::minTransferRow
                                      ? Swizzle()
                                      : choosePadding(tile, banks));
      Swizzle flipped = chooseFlips(tile, banks);
      applySwizzle(uses, pads ? padInstead(tile, flipped, banks) : flipped);
    });
  }
};

} // namespace
} // namespace kernelgen
