//===- Pages.cpp - Finding the rows of a view with pages ------------------===//
//
// An access is cut into runs of rows that are sure to lie in one page. The
// table is read once for each run.
//
//===----------------------------------------------------------------------===//

#include "Access.h"
#include "LaneLowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <map>

using namespace mlir;

namespace kernelgen {

Val LaneLowering::pageOf(kg::ViewOp view, Val row) {
  constexpr int64_t bytes = 4;
  Val page = row / *view.getPageRows();
  if (!view.getTable())
    return page;
  auto below = [&](Val index, Value count) {
    return wrap(arith::MinUIOp::create(builder, index.value(),
                                       (number(count) - 1).value()));
  };
  auto unsigned64 = [&](Val value) {
    return wrap(
        arith::ExtUIOp::create(builder, builder.getI64Type(), value.value()));
  };
  auto table = view.getTable().getDefiningOp<kg::ViewOp>();
  Value entry = LLVM::LoadOp::create(
      builder, builder.getI32Type(),
      offsetBy(baseOf(table), unsigned64(below(page, table.getCols())) * bytes),
      bytes, /*isVolatile=*/false, /*isNonTemporal=*/false,
      /*isInvariant=*/!overlapsEarlierKernel());
  return below(wrap(entry), view.getPageCount());
}

Val LaneLowering::startOf(kg::ViewOp view, Val row) {
  auto times = [&](Val count, Value stride) {
    return wrap(arith::ExtUIOp::create(builder, builder.getI64Type(),
                                       count.value())) *
           number(stride);
  };
  if (!view.getPageRows())
    return row.to(DataType::I64) * number(view.getStride());
  return times(pageOf(view, row), view.getPageStride()) +
         times(row % *view.getPageRows(), view.getStride());
}

/// Where no lane bit selects the run, its start stays in scalar registers.
void LaneLowering::cutIntoRuns(Access &access, kg::ViewOp view) {
  int64_t rows = kg::rowsInOnePage(access.place, access.layout.shape()[Row]);
  Layout among = access.layout, within = access.layout;
  for (auto bits : {&Layout::lanes, &Layout::waves})
    for (auto [high, low] : llvm::zip(among.*bits, within.*bits))
      (high.index < log2Of(rows) ? high : low) = {};
  bool isIndexed = access.place.isIndexed(Row);
  access.spansPages = isIndexed || llvm::any_of(among.lanes, [](TileBit bit) {
                        return bit.axis == Row;
                      });

  Val top = access.origin[Row] + threadPart(among, Row);
  Val part = threadPart(within, Row);
  std::map<std::pair<void *, int64_t>, Val> starts;
  for (Access::Piece &piece : access.pieces) {
    Coordinate &row = piece.coordinates[Row];
    Val first = isIndexed ? row.varying : top;
    int64_t fixed = row.fixed / rows * rows;
    Val &start = starts[{first.value().getAsOpaquePointer(), fixed}];
    if (!start.value())
      start = startOf(view, first + fixed);
    row = {part, row.fixed - fixed, row.inBounds, start};
  }
  access.origin[Row] = i32(0);
}

} // namespace kernelgen
