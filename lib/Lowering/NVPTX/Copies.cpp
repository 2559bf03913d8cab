//===- Copies.cpp - Between global and shared memory ----------------------===//

#include "../Access.h"
#include "NVPTXLowering.h"

using namespace mlir;

namespace kernelgen {

void NVPTXLowering::lower(kg::CopyOp op) {
  if (op.getMap())
    inFirstWave([&] { copyByEngine(op); });
  else
    copyByLanes(op);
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
    if (op.getNontemporal())
      operands.push_back(ptx(builder.getI64Type(),
                             "createpolicy.fractional.L2::evict_first.b64 $0;",
                             {}));
    ptxInOneLane(Twine("cp.async.bulk.tensor.4d.shared::cluster.global."
                       "mbarrier::complete_tx::bytes") +
                     (op.getNontemporal() ? ".L2::cache_hint" : "") +
                     " [$0], [$1, {$2, $3, $4, $5}], [$6]" +
                     (op.getNontemporal() ? ", $7;" : ";"),
                 operands);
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
  auto startCopies = [&] {
    for (auto [piece, source, destination] :
         llvm::zip(from.pieces, globalAddresses(from), sharedAddresses(to))) {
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

/// A lane holds only two neighbours of a product, and a wave that stores waits
/// for the memory. So it puts 16 rows at a time into its outbox, and leaves
/// each row to the copy engine.
bool NVPTXLowering::storeOwnWay(kg::StoreOp op) {
  int64_t width = std::min<int64_t>(kg::outboxWidth(op),
                                    kernel.getOutboxCols().value_or(0));
  if (!width)
    return false;
  constexpr int64_t bytes = 2, matrixRows = 8;
  kg::Place place = op.getPlace();
  auto view = place.memory.getDefiningOp<kg::ViewOp>();
  Layout layout = kg::layoutOf(op.getValue());
  Registers data = registersOf(op.getValue());
  int64_t pitch = (*kernel.getOutboxCols() + kg::outboxGap) * bytes;
  Val box = sharedOffset(offsetBy(sharedBase, wave * (kg::outboxRows * pitch) +
                                                  *kernel.getOutbox()));
  // stmatrix takes the rows of four 8x8 matrices from consecutive lanes.
  Val mine =
      box + (thread & 15) * pitch + ((thread >> 4) & 1) * (matrixRows * bytes);
  // Four lanes know the same two rows, and the first two each send one.
  Val isLower = (thread & 1) == 1, sends = (thread & 2) == 0;
  Val down = (thread & 1) * matrixRows;
  Val source = box + (((thread >> 2) & 7) + down) * pitch;

  for (unsigned first = 0; first < layout.registerCount(); ++first) {
    auto [top, left] = positionOf(layout.registers, first);
    if (top % kg::outboxRows != 0 || left % width != 0)
      continue;
    ptx("cp.async.bulk.wait_group.read 0;");
    ptx("bar.warp.sync -1;");
    for (int64_t col = 0; col < width; col += 2 * matrixRows) {
      Values operands{(mine + col * bytes).value()};
      for (int64_t matrix = 0; matrix < 4; ++matrix) {
        Point at{top + matrix % 2 * matrixRows,
                 left + col + matrix / 2 * matrixRows};
        Registers pair = data.pick(
            {layout.registerAt(at), layout.registerAt({at[Row], at[Col] + 1})});
        operands.push_back(bitcast(pair.pack(builder), builder.getI32Type()));
      }
      ptx("stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};",
          operands);
    }
    ptx("fence.proxy.async.shared::cta;");
    ptx("bar.warp.sync -1;");

    auto indexAt = [&](int64_t row) {
      unsigned index = kg::layoutOf(op.getRow()).registerAt({row, 0});
      return wrap(registersOf(op.getRow()).at(builder, index));
    };
    Val row = place.isIndexed(Row)
                  ? select(isLower, indexAt(top + matrixRows), indexAt(top))
                  : number(op.getRow()) + threadPart(layout, Row) + down + top;
    Val begin =
        number(op.getCol()) + threadPart({{}, {}, layout.waves}, Col) + left;
    Val skipped = i32(0), count = i32(width), wanted = sends;
    if (!place.inside[Col]) {
      skipped = max(0 - begin, 0);
      count = min(number(view.getCols()) - begin, width) - skipped;
      wanted = wanted & (count > 0);
    }
    if (!place.inside[Row])
      wanted = wanted & inRange(row, number(view.getRows()));
    Val element = row.to(DataType::I64) * number(view.getStride()) +
                  (begin + skipped).to(DataType::I64);
    ptx("@$3 cp.async.bulk.global.shared::cta.bulk_group [$0], [$1], $2;",
        {offsetBy(baseOf(view), element * bytes),
         (source + skipped * bytes).value(), (count * bytes).value(),
         wanted.value()});
    ptx("cp.async.bulk.commit_group;");
  }
  return true;
}

} // namespace kernelgen
