//===- TileOps.cpp - Verifying ops on registers ---------------------------===//

#include "Verifiers.h"

using namespace mlir;

namespace kernelgen::kg {
namespace {

LogicalResult verifyResult(Operation *op, const Layout &expected) {
  Type result = op->getResult(0).getType();
  if (layoutOf(result) != expected)
    return expectLayout(op, "its result", expected);
  return verifySameElement(op, op->getOperand(0).getType(), result);
}

LogicalResult verifyExchangeable(Operation *op, Type tile) {
  if (elementOf(tile).isInteger(32) || elementOf(tile).isF32())
    return success();
  return op->emitOpError() << "takes i32 or f32, not " << elementOf(tile);
}

} // namespace

LogicalResult expectLayout(Operation *op, const Twine &what,
                           const Layout &expected) {
  return op->emitOpError() << "needs " << what << " to have the layout "
                           << LayoutAttr::get(op->getContext(), expected);
}

LogicalResult verifyBroadcasts(Operation *op, StringRef what, Type part,
                               Type whole) {
  Layout expected = layoutOf(whole);
  for (Axis axis : bothAxes)
    if (shapeOf(part)[axis] == 1)
      expected = expected.collapsed(axis);
  if (expected.shape() != shapeOf(part))
    return op->emitOpError() << "needs each extent of its " << what
                             << " to be 1 or that of the whole tile";
  if (!expected.sameThreads(layoutOf(part)))
    return expectLayout(op, "its " + what, expected);
  return success();
}

LogicalResult verifySameElement(Operation *op, Type a, Type b) {
  if (elementOf(a) == elementOf(b))
    return success();
  return op->emitOpError() << "mixes the element types " << elementOf(a)
                           << " and " << elementOf(b);
}

LogicalResult IotaOp::verify() {
  if (!getType().getElementType().isInteger(32))
    return emitOpError("yields a tile of i32");
  return success();
}

LogicalResult BroadcastOp::verify() {
  Type source = getSource().getType();
  if (isTile(source) && layoutOf(source) != layoutOf(getType()).folded(Col) &&
      failed(verifyBroadcasts(*this, "source", source, getType())))
    return failure();
  return verifySameElement(*this, source, getType());
}

LogicalResult NumberOp::verify() {
  RankedTensorType tile = getSource().getType();
  if (tile.getNumElements() != 1 || !tile.getElementType().isInteger(32))
    return emitOpError("takes a 1x1 tile of i32");
  return success();
}

LogicalResult ReshapeOp::verify() {
  if (getSource().getType().getNumElements() != getType().getNumElements())
    return emitOpError("must keep the number of elements");
  return verifyResult(*this,
                      layoutOf(getSource()).reshaped(shapeOf(getType())[Col]));
}

void TransposeOp::build(OpBuilder &builder, OperationState &state,
                        Value source) {
  auto shared = dyn_cast<SharedType>(source.getType());
  Type type = shared ? Type(shared.getTransposedType())
                     : tileType(layoutOf(source).transposed(),
                                elementOf(source.getType()));
  build(builder, state, type, source);
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  auto inner = getSource().getDefiningOp<TransposeOp>();
  return inner && inner.getSource().getType() == getType() ? inner.getSource()
                                                           : Value();
}

LogicalResult TransposeOp::verify() {
  auto shared = dyn_cast<SharedType>(getSource().getType());
  if (!shared && isTile(getType()))
    return verifyResult(*this, layoutOf(getSource()).transposed());
  if (!shared || shared.isRing() || shared.getTransposedType() != getType())
    return emitOpError("must yield a tile of a tile, or of one shared tile "
                       "another with the opposite shape and no swizzle");
  if (!llvm::all_of((*this)->getUsers(),
                    llvm::IsaPred<LoadOp, MmaOp, ScrubOp, TransposeOp>))
    return emitOpError("of a shared tile can only be loaded or multiplied");
  return success();
}

LogicalResult ExtractOp::verify() {
  Point whole = shapeOf(getSource().getType()), shape = shapeOf(getType());
  std::array origin{getRow(), getCol()};
  for (Axis axis : bothAxes)
    if (shape[axis] > whole[axis] || origin[axis] % shape[axis] != 0 ||
        origin[axis] >= static_cast<uint64_t>(whole[axis]))
      return emitOpError("needs a part inside the tile, at a multiple of its "
                         "own shape");
  if (std::optional<Layout> part = layoutOf(getSource()).part(shape))
    return verifyResult(*this, *part);
  return emitOpError("takes a part that only some threads hold");
}

LogicalResult ConvertOp::verify() {
  if (shapeOf(getSource().getType()) != shapeOf(getType()))
    return emitOpError("must keep the shape");
  if (!toDataType(getType().getElementType()))
    return emitOpError("moves bf16, f16, f32, i8, i32 or i64");
  return verifySameElement(*this, getSource().getType(), getType());
}

LogicalResult ReduceOp::verify() {
  if (failed(verifyExchangeable(*this, getSource().getType())))
    return failure();
  Layout source = layoutOf(getSource());
  auto axis = Axis(getAxis());
  return verifyResult(*this, getInThread() ? source.folded(axis)
                                           : source.collapsed(axis));
}

LogicalResult ScanOp::verify() {
  Layout layout = layoutOf(getSource());
  unsigned next = log2Of(layout.shape()[getAxis()]);
  for (TileBit bit : llvm::reverse(layout.waves))
    if (bit.axis == Axis(getAxis()) && bit.index != --next)
      return emitOpError("needs waves to take the axis's highest bits, in "
                         "order");
  return verifyExchangeable(*this, getType());
}

LogicalResult Exp2Op::verify() {
  if (!getType().getElementType().isF32())
    return emitOpError("takes a tile of f32");
  if (getFast() && !getMayFlush())
    return emitOpError("can be fast only with may_flush");
  return success();
}

LogicalResult RescaleOp::verify() {
  Type factors = getFactors().getType();
  if (!getType().getElementType().isF32() || !elementOf(factors).isF32() ||
      shapeOf(factors) != Point{shapeOf(getType())[Row], 1})
    return emitOpError("takes a tile of f32, and a column of f32");
  return verifyBroadcasts(*this, "factors", factors, getType());
}

LogicalResult AnyOp::verify() {
  if (getSource() ? !elementOf(getSource().getType()).isInteger(1)
                  : !getWithProducer())
    return emitOpError("takes a tile of i1");
  if (getInWave() && getWithProducer())
    return emitOpError("cannot be both in_wave and with_producer");
  return success();
}

} // namespace kernelgen::kg
