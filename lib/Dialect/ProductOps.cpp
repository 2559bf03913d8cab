//===- ProductOps.cpp - Verifying products and their operands -------------===//

#include "Verifiers.h"

#include "kernelgen/Dialect/Facts.h"

using namespace mlir;

namespace kernelgen::kg {
namespace {

constexpr std::array bothSides{MmaSide::A, MmaSide::B};

StringRef nameOf(MmaSide side) { return side == MmaSide::A ? "a" : "b"; }

bool isHalf(Type type) {
  return elementOf(type).isBF16() || elementOf(type).isF16();
}

/// Checks what `kg.unpack` needs to make `shape` numbers of that element type.
template <typename Op>
LogicalResult verifyUnpacking(Op op, Coding coding, Value scales, Point shape,
                              Type element) {
  using enum Coding;
  constexpr int64_t leastDealtReach = 16;
  bool takesDealt =
      op->template getParentOfType<KernelOp>() &&
      targetOf(op).arch().atoms.front().isWarpgroup() &&
      (element.isBF16() || coding == I4Dealt) && scales &&
      shapeOf(scales.getType())[Col] * leastDealtReach <= shape[Col];
  if (!llvm::is_contained({E4M3, E4M3Fnuz, E2M1, I4, I8}, coding) &&
      !(isDealt(coding) && takesDealt))
    return op->emitOpError("unpacks only e4m3, e4m3fnuz, e2m1, i4 and i8");
  if (Value zeros = op.getZeros();
      zeros && ((coding != I4 && coding != I4Dealt) || !scales ||
                shapeOf(zeros.getType()) != shapeOf(scales.getType()) ||
                elementBytesOf(zeros.getType()) > 2))
    return op->emitOpError("may have zeros only for i4, of 8 or 16 bits and in "
                           "the shape of its scales");
  if (op.getE4m3Scales() &&
      !(scales && elementOf(scales.getType()).isInteger(8)))
    return op->emitOpError("needs scales of i8 to read them as e4m3");
  if (!scales)
    return success();
  Type type = elementOf(scales.getType());
  auto [rows, cols] = shapeOf(scales.getType());
  if ((!type.isInteger(8) && type != element) || rows != shape[Row] ||
      2 * cols > shape[Col])
    return op->emitOpError()
           << "needs scales of i8 or " << element << ", with " << shape[Row]
           << " rows and at most " << shape[Col] / 2 << " columns";
  return success();
}

LogicalResult verifyCodings(MmaOp op) {
  for (auto [side, name] : llvm::zip(
           bothSides, std::array{op.getACodingAttr(), op.getBCodingAttr()}))
    if (name && (!elementOf(op.getFactor(side).getType()).isInteger(8) ||
                 codingNames.parse(name.getValue()).value_or(Coding::None) ==
                     Coding::None))
      return op.emitOpError()
             << "may have " << nameOf(side) << "_coding only to say that i8 is "
             << "e4m3, e4m3fnuz, e2m1 or i4";
  Type a = op.getA().getType(), b = op.getB().getType();
  if (!isHalf(a) && !elementOf(a).isInteger(8))
    return op.emitOpError("multiplies bf16, f16 or i8");
  Type sum = elementOf(op.getType());
  if (op.getCoding(MmaSide::A) == Coding::I8 ? !sum.isInteger(32)
                                             : !sum.isF32())
    return op.emitOpError("sums integers in i32, and all else in f32");
  return op.unpacks() ? success() : verifySameElement(op, a, b);
}

LogicalResult verifyScales(MmaOp op) {
  Coding a = op.getCoding(MmaSide::A), b = op.getCoding(MmaSide::B);
  if (op.unpacks()) {
    if (op.getScales().size() > 1 || isTile(op.getB().getType()) ||
        llvm::any_of(op.getScales().getTypes(), isTile))
      return op.emitOpError("can unpack only a shared b, with shared scales "
                            "or none; use kg.unpack for registers");
    return verifyUnpacking(op, b, op.getScalesOf(MmaSide::B),
                           {shapeOf(op.getType())[Col], op.getDepth()},
                           elementOf(op.getA().getType()));
  }
  if (op.getZeros() || op.getE4m3Scales())
    return op.emitOpError("may have zeros or e4m3_scales only if it unpacks b");
  if (op.getScales().empty())
    return a == b ? success()
                  : op.emitOpError("needs scales to mix two codings");
  for (MmaSide side : bothSides) {
    Value scales = op.getScalesOf(side);
    Point shape{shapeOf(op.getFactor(side).getType())[Row],
                op.getDepth() / Factors::scaleReach};
    if (op.getScales().size() != 2 ||
        !llvm::is_contained({Coding::E4M3, Coding::E2M1}, op.getCoding(side)) ||
        shapeOf(scales.getType()) != shape ||
        !elementOf(scales.getType()).isInteger(8))
      return op.emitOpError("scales only e4m3 and e2m1, both operands, each by "
                            "an i8 for 32 numbers of a row");
  }
  return success();
}

/// Scales leave no choice in the order of K.
LogicalResult verifyScaledLayouts(MmaOp op, const MatrixAtom &atom) {
  Layout accumulator = layoutOf(op.getAccumulator());
  auto verify = [&](Value value, const Twine &what, const Layout &expected) {
    return !isTile(value.getType()) || expected == layoutOf(value)
               ? success()
               : expectLayout(op, what, expected);
  };
  for (MmaSide side : bothSides) {
    Value codes = op.getFactor(side);
    if (failed(verify(codes, nameOf(side),
                      atom.codeLayout(accumulator, side, op.getDepth(),
                                      op.getCoding(side)))) ||
        failed(verify(op.getScalesOf(side), nameOf(side) + "'s scales",
                      atom.scaleLayout(accumulator, side, op.getDepth()))))
      return failure();
  }
  return success();
}

LogicalResult verifyOperandLayouts(MmaOp op, const MatrixAtom &atom) {
  if (atom.factors.isScaled)
    return verifyScaledLayouts(op, atom);
  if (op.unpacks() && !atom.readsRegisters(MmaSide::B))
    return op.emitOpError("can unpack b only where b is the instruction's "
                          "side of 64 rows, on this target");
  Layout accumulator = layoutOf(op.getAccumulator());
  Value first = isTile(op.getA().getType()) ? op.getA() : op.getB();
  for (MmaSide side : bothSides) {
    Value operand = op.getFactor(side);
    if (!isTile(operand.getType())) {
      if (atom.isWarpgroup() && !isHalf(operand.getType()) && !op.unpacks() &&
          operand.getDefiningOp<TransposeOp>())
        return op.emitOpError("cannot transpose bytes, on this target");
      continue;
    }
    if (!atom.readsRegisters(side))
      return op.emitOpError()
             << "needs " << nameOf(side) << " in shared memory, on this target";
    Layout partner = layoutOf(first);
    if (!atom.takesOperand(accumulator, side, layoutOf(operand), partner))
      return expectLayout(
          op, nameOf(side),
          atom.operandLayout(accumulator, side, partner.shape()[Col],
                             operand == first ? nullptr : &partner));
  }
  return success();
}

Factors factorsOf(MmaOp op) {
  Coding coding = op.getCoding(MmaSide::A);
  if (coding != Coding::None)
    return {coding, !op.getScales().empty()};
  return elementOf(op.getA().getType()).isF16() ? DataType::F16
                                                : DataType::BF16;
}

LogicalResult refuseAtom(MmaOp op) {
  Target target = targetOf(op);
  Factors factors = factorsOf(op);
  auto usual =
      std::ranges::find(target.arch().atoms, factors, &MatrixAtom::factors);
  if (usual == target.arch().atoms.end())
    return op.emitOpError()
           << "multiplies " << (factors.isScaled ? "scaled " : "")
           << codingNames.nameOf(op.getCoding(MmaSide::A)) << ", for which "
           << target.chip().name << " has no instruction";
  return op.emitOpError()
         << "has an accumulator that no matrix instruction fits; for the "
         << "fewest waves and the least tile, the layout is "
         << LayoutAttr::get(op.getContext(),
                            usual->accumulatorLayout(usual->result.shape(),
                                                     usual->leastWaves()));
}

} // namespace

LogicalResult UnpackOp::verify() {
  if (!elementOf(getSource().getType()).isInteger(8) || !isHalf(getType()))
    return emitOpError("turns i8 into bf16 or f16");
  Coding coding = codingNames.parse(getCoding()).value_or(Coding::None);
  Layout layout = layoutOf(getType());
  if (failed(verifyUnpacking(*this, coding, getScales(), layout.shape(),
                             elementOf(getType()))))
    return failure();
  if (layout.vectorWidth(Col) < 2 ||
      (isDealt(coding) && codeLayoutFor(layout, coding).vectorWidth(Col) < 4))
    return emitOpError("needs each thread to get pairs of neighbours");
  auto verifyPart = [&](Value part, StringRef what, const Layout &expected) {
    Layout given = layoutOf(part);
    return expected.shape() == given.shape() && expected.sameThreads(given)
               ? success()
               : expectLayout(*this, what, expected);
  };
  for (auto [part, what] :
       {std::pair(getScales(), "its scales"), {getZeros(), "its zeros"}})
    if (part &&
        failed(verifyPart(part, what,
                          layout.grouped(layout.shape()[Col] /
                                         shapeOf(part.getType())[Col]))))
      return failure();
  return verifyPart(getSource(), "its source", codeLayoutFor(layout, coding));
}

void MmaOp::build(OpBuilder &builder, OperationState &state, Value a, Value b,
                  Value accumulator, ValueRange scales,
                  std::array<Coding, 2> codings, bool readAhead, Value rows) {
  auto name = [&](Coding coding) {
    return coding == Coding::None || coding == Coding::I8
               ? StringAttr()
               : builder.getStringAttr(codingNames.nameOf(coding));
  };
  build(builder, state, accumulator.getType(), a, b, accumulator, scales,
        /*zeros=*/Value(), rows, name(codings[0]), name(codings[1]), readAhead);
}

Coding MmaOp::getCoding(MmaSide side) {
  if (!elementOf(getFactor(side).getType()).isInteger(8))
    return Coding::None;
  StringAttr name = side == MmaSide::A ? getACodingAttr() : getBCodingAttr();
  return name ? *codingNames.parse(name.getValue()) : Coding::I8;
}

Value MmaOp::getScalesOf(MmaSide side) {
  size_t fromEnd = side == MmaSide::A ? 2 : 1, count = getScales().size();
  return count < fromEnd ? Value() : getScales()[count - fromEnd];
}

int64_t MmaOp::getDepth() {
  return shapeOf(getA().getType())[Col] * packingOf(getCoding(MmaSide::A));
}

bool MmaOp::unpacks() {
  return isHalf(getA().getType()) && elementOf(getB().getType()).isInteger(8);
}

const MatrixAtom *MmaOp::findAtom() {
  return targetOf(*this).arch().findAtom(factorsOf(*this), layoutOf(getType()));
}

void MmaOp::getEffects(
    SmallVectorImpl<SideEffects::EffectInstance<MemoryEffects::Effect>>
        &effects) {
  for (OpOperand &operand : (*this)->getOpOperands())
    if (isa<SharedType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
}

LogicalResult MmaOp::verify() {
  if (!(*this)->getParentOfType<KernelOp>())
    return emitOpError("must be inside a kernel");
  for (Type type : getOperandTypes())
    if (auto shared = dyn_cast<SharedType>(type); shared && shared.isRing())
      return emitOpError("cannot multiply a whole ring; take a kg.slice");
  if (failed(verifyCodings(*this)))
    return failure();
  Point a = shapeOf(getA().getType()), b = shapeOf(getB().getType());
  if (getDepth() != b[Col] * packingOf(getCoding(MmaSide::B)) ||
      shapeOf(getType()) != Point{a[Row], b[Row]})
    return emitOpError("needs the shapes a[M,K], b[N,K] and accumulator[M,N]");
  if (failed(verifyScales(*this)))
    return failure();

  const MatrixAtom *atom = findAtom();
  if (!atom)
    return refuseAtom(*this);
  if (getAsync() && !atom->isWarpgroup())
    return emitOpError("cannot be asynchronous on this target");
  if (getDepth() < atom->depth())
    return emitOpError() << "has K = " << getDepth() << ", but needs at least "
                         << atom->depth();
  return verifyOperandLayouts(*this, *atom);
}

} // namespace kernelgen::kg
