//===- Copies.cpp - From global to shared memory --------------------------===//

#include "../Access.h"
#include "NVPTXLowering.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace kernelgen {

void NVPTXLowering::lower(kg::CopyOp op) {
  if (!op.getMap())
    return copyByLanes(op);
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

/// The map has only one tile's rows. So the copy starts as far down the map as
/// the view lacks rows, at an offset that is as much further up.
void NVPTXLowering::copyByEngine(kg::CopyOp op) {
  auto view = op.getMemory().getDefiningOp<kg::ViewOp>();
  kg::SharedType tile = op.getSlot().getType();
  auto [rows, cols] = tile.getShape();
  int64_t bytes = kg::elementBytesOf(tile);
  Val row = number(op.getRow());
  Val lacking = op.getRowsInside()
                    ? i32(0)
                    : rows - min(max(number(view.getRows()) - row, 0), rows);
  Val offset = (number(view.getOffset()) +
                (row - lacking).to(DataType::I64) * number(view.getStride())) *
               bytes;
  Val low = (offset >> kg::mapLowBit).to(DataType::I32) &
            ((1 << (kg::mapHighBit - kg::mapLowBit)) - 1);
  Val high = (offset >> kg::mapHighBit).to(DataType::I32);
  Val full = barrierOf(op.getChannel(), Side::Full,
                       slotAt(op.getChannel(), Cursor::Next));

  int64_t panel = tile.getSwizzle().panelWidth(tile.getShape());
  for (int64_t col = 0; col < cols; col += panel) {
    Values operands{
        sharedOffset(addressIn(op.getSlot(), col * rows * bytes)).value(),
        number(op.getMap()).value(),
        (number(op.getCol()) + col).value(),
        lacking.value(),
        low.value(),
        high.value(),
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
  }
}

void NVPTXLowering::copyByLanes(kg::CopyOp op) {
  kg::SharedType tile = op.getSlot().getType();
  Layout layout = kg::fetchLayout(target.arch(), kernel.getWaves(), tile);
  Access from =
      planAccess(op.getPlace(), kg::tileType(layout, tile.getElementType()));
  Access to{.place = {op.getSlot(), {op.getCol(), op.getCol()}},
            .layout = layout,
            .origin = {i32(0), i32(0)}};
  std::array parts{threadPart(layout, Row), threadPart(layout, Col)};
  for (const Access::Piece &piece : from.pieces) {
    Point start = positionOf(layout.registers, piece.registers.front());
    to.pieces.push_back(
        {{{{parts[Row], start[Row]}, {parts[Col], start[Col]}}}});
  }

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
         llvm::zip(from.pieces, sources(), sharedAddresses(to))) {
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
    for (auto [value, destination] : llvm::zip(loaded, sharedAddresses(to)))
      ptx("st.shared.u" + Twine(8 * bytes) + " [$0], $1;",
          {sharedOffset(destination).value(), value});
    ptx("fence.acq_rel.cta;");
    return Values();
  };
  guarded(ownsElements(layout).value(),
          [&] { return bytes >= 4 ? startCopies() : copyAtOnce(); });
}

} // namespace kernelgen
