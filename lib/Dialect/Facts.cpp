//===- Facts.cpp - What follows from how a value is made ------------------===//

#include "kernelgen/Dialect/Facts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kernelgen::kg {
namespace {

constexpr int64_t greatestMultiple = int64_t{1} << 30;
/// Bounds the work on a deep or heavily shared expression.
constexpr unsigned searchDepth = 12;

int64_t powerDividing(int64_t value) {
  return int64_t{1} << log2Of(value | greatestMultiple);
}

int64_t multipleOf(Value value, unsigned depth) {
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    return powerDividing(constant.getSExtValue());
  if (depth == 0)
    return 1;
  auto of = [&](Value operand) { return multipleOf(operand, depth - 1); };
  if (scf::ForOp loop = scf::getForInductionVarOwner(value))
    return std::min(of(loop.getLowerBound()), of(loop.getStep()));

  Operation *op = value.getDefiningOp();
  if (auto assume = dyn_cast_if_present<AssumeOp>(op))
    return powerDividing(assume.getMultipleOf());
  if (isa_and_present<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op))
    return of(op->getOperand(0));
  if (isa_and_present<arith::MulIOp>(op))
    return powerDividing(of(op->getOperand(0)) * of(op->getOperand(1)));
  if (isa_and_present<arith::AddIOp, arith::SubIOp, arith::MinSIOp,
                      arith::MaxSIOp, arith::SelectOp>(op)) {
    ValueRange choices = op->getOperands().take_back(2);
    return std::min(of(choices[0]), of(choices[1]));
  }
  return 1;
}

int64_t exchangeBytes(Type source, Axis axis) {
  Layout layout = layoutOf(source);
  int64_t parts = 1;
  for (TileBit bit : layout.waves)
    parts *= bit.axis == axis ? 2 : 1;
  return parts == 1
             ? 0
             : parts * layout.shape()[otherAxis(axis)] * elementBytesOf(source);
}

} // namespace

int64_t knownMultiple(Value value) { return multipleOf(value, searchDepth); }

std::optional<int64_t> knownMax(Value value) {
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    return constant.getSExtValue();
  if (auto assume = value.getDefiningOp<AssumeOp>())
    return assume.getMax();
  if (isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(value.getDefiningOp()))
    return knownMax(value.getDefiningOp()->getOperand(0));
  return std::nullopt;
}

int64_t alignedWidth(const Place &place) {
  if (place.isIndexed(Col))
    return 1;
  Type type = place.memory.getType();
  int64_t width = std::min(copyBytes / elementBytesOf(type),
                           knownMultiple(place.coordinates[Col]));
  if (auto shared = dyn_cast<SharedType>(type))
    return shared.getSwizzle().vectorWidth(
        std::min(width, shared.getShape()[Col]));

  auto view = place.memory.getDefiningOp<ViewOp>();
  auto base = cast<BlockArgument>(view.getBase());
  int64_t alignment = cast<KernelOp>(base.getOwner()->getParentOp())
                          .getAlignment(base.getArgNumber());
  width = std::min({width, alignment / elementBytesOf(type),
                    knownMultiple(view.getOffset())});
  if (knownMax(view.getRows()) != 1)
    width = std::min(width, knownMultiple(view.getStride()));
  if (view.getPageRows())
    width = std::min(width, knownMultiple(view.getPageStride()));
  if (!place.inside[Col])
    width = std::min(width, knownMultiple(view.getCols()));
  return width;
}

ViewOp pagedViewOf(const Place &place) {
  auto view = place.memory.getDefiningOp<ViewOp>();
  return view && view.getPageRows() ? view : ViewOp();
}

int64_t rowsInOnePage(const Place &place, int64_t rows) {
  ViewOp view = pagedViewOf(place);
  if (!view)
    return rows;
  return place.isIndexed(Row)
             ? 1
             : std::min({rows, powerDividing(*view.getPageRows()),
                         knownMultiple(place.coordinates[Row])});
}

int64_t rowsPerTransfer(const Place &place, SharedType tile, unsigned waves,
                        bool gathers) {
  int64_t stripe = std::max<int64_t>(tile.getShape()[Row] / waves, 1);
  ViewOp view = pagedViewOf(place);
  return gathers && view.getTable() && view.getPageRows() == 1
             ? std::min(stripe, maxGatherRows / 2)
             : rowsInOnePage(place, stripe);
}

SmallVector<Operation *> readersOf(Value shared) {
  SmallVector<Operation *> readers;
  for (Operation *user : shared.getUsers())
    for (Operation *op : isa<TransposeOp>(user)
                             ? readersOf(user->getResult(0))
                             : SmallVector<Operation *>{user})
      readers.push_back(shared.getParentBlock()->findAncestorOpInBlock(*op));
  return readers;
}

std::optional<TransposedLoad> asTransposedLoad(LoadOp load) {
  Place place = load.getPlace();
  if (!isa<SharedType>(place.memory.getType()) || !isTile(load.getType()) ||
      elementBytesOf(load.getType()) != 2 || place.isIndexed(Row) ||
      !place.inside[Row] || !place.inside[Col])
    return std::nullopt;
  const TransposingRead &instruction = targetOf(load).arch().transposingRead;
  Layout held = layoutOf(load);
  std::optional<Layout> read = instruction.readsFor(held);
  if (!read || alignedWidth(place) < instruction.width())
    return std::nullopt;
  return TransposedLoad{*read, held};
}

Layout codeLayoutFor(const Layout &numbers, Coding coding) {
  Layout layout = numbers.grouped(packingOf(coding));
  // Dealing transposes each 4x4 bytes.
  if (isDealt(coding))
    for (TileBit &bit :
         llvm::concat<TileBit>(layout.registers, layout.lanes, layout.waves))
      if (bit.axis == Col && bit.index < 4)
        bit.index ^= 2;
  return layout;
}

bool offsetsFit(const Place &place, Point shape,
                std::array<bool, 2> fromStart) {
  auto view = place.memory.getDefiningOp<ViewOp>();
  Point reach{rowsInOnePage(place, shape[Row]), shape[Col]};
  for (Axis axis : bothAxes) {
    std::optional<int64_t> extent = knownMax(view.getExtent(axis));
    if (fromStart[axis] && (!extent || (axis == Row && view.getPageRows())))
      return false;
    if (fromStart[axis])
      reach[axis] = *extent;
  }
  std::optional<int64_t> stride = knownMax(view.getStride());
  if (reach[Row] > 1 && !(stride >= 0 && stride <= maxOffsetBytes))
    return false;
  return (reach[Row] - 1) * stride.value_or(0) + reach[Col] <=
         maxOffsetBytes / elementBytesOf(view.getType());
}

int64_t copyWidth(const Place &place, SharedType tile) {
  return std::min(alignedWidth(place), tile.getShape()[Col]) *
         elementBytesOf(tile);
}

int64_t directLoadBytes(SharedType tile) {
  return tile.getShape()[Col] * elementBytesOf(tile) < copyBytes ? 4
                                                                 : copyBytes;
}

bool canLoadToShared(const Place &place, SharedType tile) {
  // Lanes in different pages have no buffer to mask their columns.
  constexpr int64_t lanes = 64;
  auto [rows, cols] = tile.getShape();
  int64_t rowsAtOnce = std::min(rows, lanes * directLoadBytes(tile) /
                                          (cols * elementBytesOf(tile)));
  std::optional<int64_t> col = getConstantIntValue(place.coordinates[Col]);
  bool colsInside =
      col && getConstantIntValue(
                 place.memory.getDefiningOp<ViewOp>().getCols()) >= *col + cols;
  return copyWidth(place, tile) >= directLoadBytes(tile) &&
         (colsInside || rowsInOnePage(place, rows) >= rowsAtOnce) &&
         offsetsFit(place, tile.getShape(), {place.isIndexed(Row), false});
}

unsigned loadsToShared(const Architecture &arch, unsigned waves,
                       SharedType tile) {
  auto [rows, cols] = tile.getShape();
  return rows * cols * elementBytesOf(tile) /
         (directLoadBytes(tile) * arch.waveSize * waves);
}

std::optional<unsigned> pooledLaneBit(ConvertOp op) {
  Layout from = layoutOf(op.getSource()), to = layoutOf(op);
  int64_t bytes = elementBytesOf(op.getType());
  auto first = std::ranges::mismatch(from.lanes, to.lanes).in1;
  if (first == from.lanes.end() ||
      !(bytes == 4 || (bytes == 2 && from.registerCount() > 1)))
    return std::nullopt;
  unsigned bit = first - from.lanes.begin();
  *first = {};
  return from.sameThreads(to) ? std::optional(bit) : std::nullopt;
}

Layout fetchLayout(const Architecture &arch, unsigned waves, SharedType tile,
                   bool inStripes) {
  Point shape = tile.getShape();
  int64_t bytes =
      arch.staging == Staging::Direct ? directLoadBytes(tile) : copyBytes;
  int64_t vector = std::max<int64_t>(bytes / elementBytesOf(tile), 1);
  if (arch.staging == Staging::TensorMover)
    return Layout::striped(shape, arch.waveSize, waves);
  Layout layout = Layout::coalesced(shape, vector, arch.waveSize,
                                    arch.staging == Staging::Producer
                                        ? std::min(waves, producerWaves)
                                        : waves);
  layout.waves.resize(log2Of(waves));
  // Waves take the highest bits, so that each one's loads land side by side.
  if ((arch.staging == Staging::Direct || inStripes) &&
      layout.registerCount() > vector) {
    Layout alone = Layout::coalesced(shape, vector, arch.waveSize, 1);
    auto highest = alone.registers.end() - log2Of(waves);
    layout.registers.assign(alone.registers.begin(), highest);
    layout.waves.assign(highest, alone.registers.end());
  }
  return layout;
}

SharedType boxOf(const Place &place, SharedType tile) {
  if (!pagedViewOf(place))
    return tile;
  return SharedType::get(
      tile.getContext(),
      {rowsPerTransfer(place, tile, producerWaves, /*gathers=*/false),
       tile.getShape()[Col]},
      tile.getElementType(), tile.getSwizzleAttr());
}

int64_t outboxWidth(StoreOp store) {
  const MatrixAtom &atom = targetOf(store).arch().atoms.front();
  Place place = store.getPlace();
  Layout layout = layoutOf(store.getValue());
  // The outbox can also turn a product.
  if (store.getValue().getDefiningOp<TransposeOp>() && !place.isIndexed(Row) &&
      !atom.accumulatesInto(layout))
    layout = layout.transposed();
  auto view = place.memory.getDefiningOp<ViewOp>();
  int64_t bytes = elementBytesOf(store.getValue().getType());
  if (!view || !atom.isWarpgroup() || !atom.accumulatesInto(layout) ||
      bytes != 2 || alignedWidth(place) * bytes != copyBytes ||
      llvm::is_contained(layout.waves, TileBit{}) ||
      (place.isIndexed(Row) && shapeOf(store.getRow().getType())[Col] > 1))
    return 0;
  int64_t width = atom.result.shape()[Col];
  while (llvm::is_contained(layout.registers, TileBit::col(log2Of(width))))
    width *= 2;
  return width < leastOutboxCols ? 0 : width;
}

bool isReadOnly(ViewOp view) {
  return llvm::all_of(view.getBase().getUsers(), [](Operation *sibling) {
    return llvm::none_of(
        sibling->getUsers(),
        llvm::IsaPred<StoreOp, AtomicOp, FetchAddOp, ArriveOp>);
  });
}

SmallVector<MmaOp> runOf(MmaOp op) {
  while (auto before = dyn_cast_if_present<MmaOp>(op->getPrevNode()))
    op = before;
  SmallVector<MmaOp> run;
  for (; op; op = dyn_cast_if_present<MmaOp>(op->getNextNode()))
    run.push_back(op);
  return run;
}

bool hasShortIndices(Value view) {
  std::optional<int64_t> rows =
      knownMax(view.getDefiningOp<ViewOp>().getRows());
  return rows && *rows <= maxShortIndex;
}

int64_t scratchBytes(ReduceOp op) {
  return op.getInThread()
             ? 0
             : exchangeBytes(op.getSource().getType(), Axis(op.getAxis()));
}

int64_t scratchBytes(ScanOp op) {
  return exchangeBytes(op.getType(), Axis(op.getAxis()));
}

} // namespace kernelgen::kg
