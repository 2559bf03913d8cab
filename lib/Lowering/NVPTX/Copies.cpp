//===- Copies.cpp - From global to shared memory --------------------------===//

#include "../Access.h"
#include "../RolledLoop.h"
#include "NVPTXLowering.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace kernelgen {

void NVPTXLowering::lower(kg::CopyOp op) {
  if (!op.getMap())
    return copyByLanes(op);
  if (kg::pagedViewOf(op.getPlace()))
    return copyByEngine(op);
  inFirstWave([&] {
    if (!op.getCommon())
      return copyByEngine(op);
    Val rank =
        wrap(intrinsic("read.ptx.sreg.cluster.ctarank", builder.getI32Type()));
    guarded((rank == 0).value(), [&] {
      copyByEngine(op);
      return Values();
    });
  });
}

/// The map has only one box's rows. So the copy starts as far down the map as
/// the view lacks rows, at an offset that is as much further up.
SmallVector<NVPTXLowering::Box> NVPTXLowering::boxesOf(kg::CopyOp op) {
  auto view = op.getMemory().getDefiningOp<kg::ViewOp>();
  kg::SharedType tile = op.getSlot().getType();
  int64_t rows = op.getMap().getType().getTile().getShape()[Row];
  int64_t stripe =
      tile.getShape()[Row] / (view.getPageRows() ? kg::producerWaves : 1);
  SmallVector<Box> boxes;
  for (int64_t first = 0; first < stripe; first += rows) {
    Val top = view.getPageRows() ? wave * stripe + first : i32(0);
    Val row = number(op.getRow()) + top;
    Val lacking = op.getRowsInside()
                      ? i32(0)
                      : rows - min(max(number(view.getRows()) - row, 0), rows);
    Val start = view.getPageRows()
                    ? startOf(view, row) -
                          lacking.to(DataType::I64) * number(view.getStride())
                    : startOf(view, row - lacking);
    Val offset = (number(view.getOffset()) + start) * kg::elementBytesOf(tile);
    boxes.push_back({top, lacking,
                     (offset >> kg::mapLowBit).to(DataType::I32) &
                         ((1 << (kg::mapHighBit - kg::mapLowBit)) - 1),
                     (offset >> kg::mapHighBit).to(DataType::I32)});
  }
  return boxes;
}

/// The table's entries then arrive while the producer waits for the slot.
void NVPTXLowering::lookUpPagesAfter(kg::ReserveOp reserve) {
  for (Operation *op = reserve->getNextNode();
       isa_and_present<kg::SliceOp, kg::CopyOp>(op); op = op->getNextNode())
    if (auto copy = dyn_cast<kg::CopyOp>(op);
        copy && copy.getMap() && kg::pagedViewOf(copy.getPlace()))
      foundBoxes[copy] = boxesOf(copy);
}

void NVPTXLowering::copyByEngine(kg::CopyOp op) {
  kg::SharedType tile = op.getSlot().getType();
  auto [rows, cols] = tile.getShape();
  SmallVector<Box> boxes =
      foundBoxes.contains(op) ? foundBoxes.at(op) : boxesOf(op);
  Val full = barrierOf(op.getChannel(), Side::Full,
                       slotAt(op.getChannel(), Cursor::Next));

  int64_t panel = tile.getSwizzle().panelWidth(tile.getShape());
  auto copyPanel = [&](const Box &box, int64_t col) {
    Val place = (box.top * panel + col * rows) * kg::elementBytesOf(tile);
    Values operands{sharedOffset(addressIn(op.getSlot(), place)).value(),
                    number(op.getMap()).value(),
                    (number(op.getCol()) + col).value(),
                    box.lacking.value(),
                    box.low.value(),
                    box.high.value(),
                    full.value()};
    std::string name = "cp.async.bulk.tensor.4d.shared::cluster.global."
                       "mbarrier::complete_tx::bytes";
    std::string list = " [$0], [$1, {$2, $3, $4, $5}], [$6]";
    if (op.getCommon()) {
      name += ".multicast::cluster";
      list += ", 0b11";
    }
    if (op.getNontemporal()) {
      name += ".L2::cache_hint";
      list += ", $7";
      operands.push_back(ptx(builder.getI64Type(),
                             "createpolicy.fractional.L2::evict_first.b64 $0;",
                             {}));
    }
    ptxInOneLane(name + list + ";", operands);
  };
  for (const Box &box : boxes)
    for (int64_t col = 0; col < cols; col += panel)
      copyPanel(box, col);
}

/// The addresses of many pages would not fit a producer's registers, so a loop
/// takes a few rows at a time.
void NVPTXLowering::copyByLanes(kg::CopyOp op) {
  constexpr unsigned mostCopies = 4, swizzleRows = 8;
  kg::SharedType tile = op.getSlot().getType();
  Layout layout = kg::fetchLayout(target.arch(), kernel.getWaves(), tile);
  auto [rows, cols] = tile.getShape();
  int64_t step = rows;
  while (kg::pagedViewOf(op.getPlace()) && step > swizzleRows &&
         layout.registerCount() * kg::elementBytesOf(tile) >
             mostCopies * kg::copyBytes &&
         layout.part({step / 2, cols}))
    layout = *layout.part({step /= 2, cols});
  if (step == rows)
    return copyRowsByLanes(op, layout, i32(0));

  buildRolledLoop(builder, i32(0).value(), i32(rows).value(), i32(step).value(),
                  [&](Value top) { copyRowsByLanes(op, layout, wrap(top)); });
}

void NVPTXLowering::copyRowsByLanes(kg::CopyOp op, const Layout &layout,
                                    Val top) {
  kg::SharedType tile = op.getSlot().getType();
  Access from = planAccess(
      op.getPlace(), kg::tileType(layout, tile.getElementType()), INT_MAX, top);
  Access to{.place = {op.getSlot(), {op.getCol(), op.getCol()}},
            .layout = layout,
            .origin = {i32(0), i32(0)}};
  std::array parts{threadPart(layout, Row), threadPart(layout, Col)};
  for (const Access::Piece &piece : from.pieces) {
    Point start = positionOf(layout.registers, piece.registers.front());
    to.pieces.push_back(
        {{{{parts[Row], start[Row]}, {parts[Col], start[Col]}}}});
  }

  auto destinations = [&] {
    int64_t pitch = tile.getSwizzle().panelWidth(tile.getShape()) *
                    kg::elementBytesOf(tile);
    return llvm::map_to_vector(sharedAddresses(to), [&](Value address) {
      return offsetBy(address, top * pitch);
    });
  };
  int64_t bytes = kg::copyWidth(op.getPlace(), tile);
  auto inBounds = [&](const Access::Piece &piece) {
    return both(builder, piece.coordinates[Row].inBounds,
                piece.coordinates[Col].inBounds);
  };
  // LLVM would keep a pointer for each gathered row, which takes nearly all of
  // a producer's registers. The rows' numbers take half as many.
  auto sources = [&] {
    auto view = op.getMemory().getDefiningOp<kg::ViewOp>();
    int64_t size = kg::elementBytesOf(tile);
    std::optional<int64_t> stride = getConstantIntValue(view.getStride());
    if (!from.place.isIndexed(Row) || !stride ||
        !llvm::isInt<32>(*stride * size))
      return globalAddresses(from);
    Value base = baseOf(view);
    return llvm::map_to_vector(from.pieces, [&](const Access::Piece &piece) {
      auto [row, col] = piece.coordinates;
      Val cols = (from.origin[Col] + col.varying + col.fixed).to(DataType::I64);
      return ptx(base.getType(),
                 "mad.wide.s32 $0, $1, " + Twine(*stride * size) + ", $2;",
                 {(from.origin[Row] + row.varying + row.fixed).value(),
                  offsetBy(base, cols * size)});
    });
  };
  auto startCopies = [&] {
    for (auto [piece, source, destination] :
         llvm::zip(from.pieces, sources(), destinations())) {
      // Bytes that are not read become zero.
      Val read = i32(bytes);
      if (Value wanted = inBounds(piece))
        read = select(wrap(wanted), read, 0);
      ptx(Twine("cp.async.") + (bytes == kg::copyBytes ? "cg" : "ca") +
              ".shared.global [$0], [$1], " + Twine(bytes) + ", $2;",
          {sharedOffset(destination).value(), source, read.value()});
    }
    return Values();
  };
  // Less than a word has to go through registers, while the producer waits.
  auto copyAtOnce = [&] {
    Values loaded;
    for (auto [piece, source] : llvm::zip(from.pieces, globalAddresses(from))) {
      Value wanted = inBounds(piece);
      loaded.push_back(ptx(builder.getI16Type(),
                           "mov.b16 $0, 0; @$2 ld.global.u" + Twine(8 * bytes) +
                               " $0, [$1];",
                           {source, wanted ? wanted : (i32(0) == 0).value()},
                           /*hasEffects=*/true));
    }
    for (auto [value, destination] : llvm::zip(loaded, destinations()))
      ptx("st.shared.u" + Twine(8 * bytes) + " [$0], $1;",
          {sharedOffset(destination).value(), value});
    ptx("fence.acq_rel.cta;");
    return Values();
  };
  guarded(ownsElements(layout).value(),
          [&] { return bytes >= 4 ? startCopies() : copyAtOnce(); });
}

} // namespace kernelgen
