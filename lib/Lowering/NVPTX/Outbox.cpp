//===- Outbox.cpp - Storing a product's result ----------------------------===//
//
// A lane holds only two neighbours of a product. So a wave puts 16 rows at a
// time into its outbox in shared memory, and reads them back as whole vectors.
// Of a product's transpose it has 16 columns, whose squares lie side by side.
//
//===----------------------------------------------------------------------===//

#include "NVPTXLowering.h"

using namespace mlir;

namespace kernelgen {

bool NVPTXLowering::storeOwnWay(kg::StoreOp op) {
  int64_t width = std::min<int64_t>(kg::outboxWidth(op),
                                    kernel.getOutboxCols().value_or(0));
  if (!width)
    return false;
  constexpr int64_t bytes = 2, matrixRows = 8, vector = kg::copyBytes / bytes;
  kg::Place place = op.getPlace();
  auto view = place.memory.getDefiningOp<kg::ViewOp>();
  Layout layout = kg::layoutOf(op.getValue()), waves{{}, {}, layout.waves};
  Registers data = registersOf(op.getValue());
  bool isTurned = !target.arch().atoms.front().accumulatesInto(layout);
  int64_t pitch = (*kernel.getOutboxCols() + kg::outboxGap) * bytes;
  Val box = sharedOffset(offsetBy(sharedBase, wave * (kg::outboxRows * pitch) +
                                                  *kernel.getOutbox()));

  // stmatrix takes the rows of four 8x8 matrices from consecutive lanes.
  Val filled =
      box + (thread & 15) * pitch + ((thread >> 4) & 1) * (matrixRows * bytes);
  auto fill = [&](int64_t top, int64_t left) {
    for (int64_t col = 0; col < width; col += 2 * matrixRows) {
      Values operands{(filled + col * bytes).value()};
      for (int64_t matrix = 0; matrix < 4; ++matrix) {
        Point at{top + matrix % 2 * matrixRows, left + matrix / 2 * matrixRows};
        Axis along = isTurned ? Row : Col;
        at[along] += col;
        Point next = at;
        ++next[along];
        Registers pair =
            data.pick({layout.registerAt(at), layout.registerAt(next)});
        operands.push_back(bitcast(pair.pack(builder), builder.getI32Type()));
      }
      ptx(Twine("stmatrix.sync.aligned.m8n8.x4") + (isTurned ? ".trans" : "") +
              ".shared.b16 [$0], {$1, $2, $3, $4};",
          operands);
    }
  };

  Point part =
      isTurned ? Point{width, kg::outboxRows} : Point{kg::outboxRows, width};
  int64_t across = part[Col] / vector,
          rowsAtOnce = target.arch().waveSize / across;
  Val myRow = (thread & 31) / across, myCol = (thread & (across - 1)) * vector;
  auto rowAt = [&](int64_t top, int64_t down) {
    if (!place.isIndexed(Row))
      return number(op.getRow()) + threadPart(waves, Row) + myRow +
             (top + down);
    // Each four lanes know one row of the upper matrix, and one of the lower.
    auto indexIn = [&](int64_t matrix) {
      unsigned index =
          kg::layoutOf(op.getRow()).registerAt({top + matrix * matrixRows, 0});
      return fromLane(wrap(registersOf(op.getRow()).at(builder, index)),
                      ((myRow + down) & (matrixRows - 1)) * 4);
    };
    return rowsAtOnce <= matrixRows
               ? indexIn(down / matrixRows)
               : select(myRow < matrixRows, indexIn(0), indexIn(1));
  };
  auto send = [&](int64_t top, int64_t left) {
    Val col = number(op.getCol()) + threadPart(waves, Col) + myCol + left;
    for (int64_t down = 0; down < part[Row]; down += rowsAtOnce) {
      Val row = rowAt(top, down), wanted = i32(0) == 0;
      if (!place.inside[Col])
        wanted = wanted & inRange(col, number(view.getCols()));
      if (!place.inside[Row])
        wanted = wanted & inRange(row, number(view.getRows()));
      Val element = startOf(view, row) + col.to(DataType::I64);
      Value to = offsetBy(baseOf(view), element * bytes);
      Val from = isTurned ? box + myRow * pitch + (myCol + down) * bytes
                          : box + (myRow + down) * pitch + myCol * bytes;
      ptx("{ .reg .b32 w<4>; ld.shared.v4.b32 {w0, w1, w2, w3}, [$1]; "
          "@$2 st.global.v4.b32 [$0], {w0, w1, w2, w3}; }",
          {to, from.value(), wanted.value()});
    }
  };

  for (unsigned first = 0; first < layout.registerCount(); ++first) {
    auto [top, left] = positionOf(layout.registers, first);
    if (top % part[Row] != 0 || left % part[Col] != 0)
      continue;
    ptx("bar.warp.sync -1;");
    fill(top, left);
    ptx("bar.warp.sync -1;");
    send(top, left);
  }
  return true;
}

} // namespace kernelgen
