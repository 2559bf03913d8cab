//===- DirectLoads.cpp - Loads that land in shared memory -----------------===//
//
// One instruction takes an address from each lane, but writes the lanes' 16
// bytes side by side. So a lane has a fixed place in the slot, and reads the
// columns that the swizzle puts there.
//
// These loads count on vmcnt and retire in order, so a wait can leave the newer
// slots in flight. LLVM would add its own wait for all of them before each
// access to shared memory, unless alias scopes tell it that there is no need.
//
//===----------------------------------------------------------------------===//

#include "../Access.h"
#include "AMDGPULowering.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// The reach of the immediate offset, which moves both the global and the
/// shared address. Using it spares setting the shared address for each load.
constexpr int64_t immediateReach = 4096;

} // namespace

void AMDGPULowering::lower(kg::LoadToSharedOp op) {
  if (target.arch().staging == Staging::TensorMover)
    return movePages(op);
  auto view = op.getMemory().getDefiningOp<kg::ViewOp>();
  kg::SharedType tile = op.getSlot().getType();
  Swizzle swizzle = tile.getSwizzle();
  Layout layout = kg::fetchLayout(target.arch(), kernel.getWaves(), tile);
  Access access =
      planAccess(op.getPlace(), kg::tileType(layout, kg::elementOf(tile)));
  Val cols = number(view.getCols());

  Val row = threadPart(layout, Row), flips = i32(0);
  for (auto [bit, flip] : llvm::enumerate(swizzle.flips))
    flips = flips ^ (((row >> bit) & 1) * flip);
  SmallVector<int64_t> landings;
  for (Access::Piece &piece : access.pieces) {
    Point start = positionOf(layout.registers, piece.registers.front());
    landings.push_back(start[Row] * tile.getRowBytes() +
                       start[Col] * kg::elementBytesOf(tile));
    Coordinate &col = piece.coordinates[Col];
    col.varying =
        col.varying ^ flips ^ (col.fixed ^ swizzle.flipsOf(start[Row]));
    if (col.inBounds)
      col.inBounds = inRange(access.origin[Col] + col.varying, cols).value();
  }

  std::optional<Buffer> buffer = bufferFor(access, /*margin=*/immediateReach);
  int64_t waveBytes = tile.getSlotBytes() / kernel.getWaves();
  Val stripe = wave * std::max(waveBytes, kg::directLoadBytes(tile) *
                                              target.arch().waveSize);
  Value bytes = i32(kg::directLoadBytes(tile)).value();
  auto loadThroughBuffer = [&](size_t i) {
    int64_t immediate = landings[i] % immediateReach;
    Val offset = offsetIn(*buffer, access, i) + (immediateReach - immediate);
    std::array operands{
        buffer->resources[i],
        addressIn(op.getSlot(), stripe + (landings[i] - immediate)),
        bytes,
        offset.value(),
        buffer->scalarOffset,
        i32(immediate).value(),
        buffer->policy};
    ROCDL::RawPtrBufferLoadLdsOp::create(builder, TypeRange(), operands);
  };
  // Nothing masks these, so rows past the end repeat the last.
  auto loadFromPages = [&](size_t i) {
    Val own = number(op.getRow()) + row + landings[i] / tile.getRowBytes();
    Val element =
        startOf(view, min(own, number(view.getRows()) - 1)) +
        (access.origin[Col] + access.pieces[i].coordinates[Col].varying)
            .to(DataType::I64);
    std::array operands{
        offsetBy(baseOf(view), element * kg::elementBytesOf(tile)),
        addressIn(op.getSlot(), stripe + landings[i])};
    ROCDL::GlobalLoadLDSOp::create(
        builder, operands[0], operands[1], kg::directLoadBytes(tile), 0,
        op.getNontemporal() ? target.arch().nontemporalPolicy : 0, nullptr,
        nullptr, nullptr);
  };
  auto loadAll = [&] {
    // LLVM 22 counts the second kind among accesses to shared memory, and so
    // waits too little for any that are then pending (llvm-project#179305).
    if (!buffer) {
      ROCDL::SWaitcntOp::create(builder, target.arch().waitForShared);
      ROCDL::SchedBarrier::create(builder, 0);
    }
    for (size_t i = 0; i < landings.size(); ++i)
      buffer ? loadThroughBuffer(i) : loadFromPages(i);
    if (!buffer)
      ROCDL::SchedBarrier::create(builder, 0);
    return Values();
  };
  // A tile too small for all threads is loaded by the first ones.
  if (kg::loadsToShared(target.arch(), kernel.getWaves(), tile) == 0)
    guarded(ownsElements(layout).value(), loadAll);
  else
    loadAll();
}

void AMDGPULowering::awaitDirectLoads(unsigned pending) {
  // The count is split over bits 0 to 3, and 14 and 15.
  constexpr unsigned mostPending = 63, otherCounters = 0x0f70;
  pending = std::min(pending, mostPending);
  ROCDL::SWaitcntOp::create(builder,
                            otherCounters | pending % 16 | pending / 16 << 14);
}

/// Waits and barriers order the direct loads and all other accesses.
void AMDGPULowering::endBlock(Block &block) {
  if (&block != kernel.getBody() || target.arch().staging != Staging::Direct)
    return;
  auto domain = builder.getAttr<LLVM::AliasScopeDomainAttr>(
      builder.getStringAttr("shared"), StringAttr());
  auto scopeNamed = [&](StringRef name) {
    return builder.getArrayAttr(builder.getAttr<LLVM::AliasScopeAttr>(
        builder.getStringAttr(name), domain, StringAttr()));
  };
  ArrayAttr direct = scopeNamed("direct"), lanes = scopeNamed("lanes");
  auto isShared = [](Type type) {
    auto pointer = dyn_cast<LLVM::LLVMPointerType>(type);
    return pointer && pointer.getAddressSpace() == sharedAddressSpace;
  };
  builder.getInsertionBlock()->walk([&](LLVM::AliasAnalysisOpInterface access) {
    if (llvm::none_of(access->getOperandTypes(), isShared))
      return;
    bool isDirect =
        isa<ROCDL::RawPtrBufferLoadLdsOp, ROCDL::GlobalLoadLDSOp>(access);
    access.setAliasScopes(isDirect ? direct : lanes);
    access.setNoAliasScopes(isDirect ? lanes : direct);
  });
}

} // namespace kernelgen
