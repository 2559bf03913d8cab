//===- Tiles.cpp - Ops that stay within a thread --------------------------===//

#include "LaneLowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

#include <map>

using namespace mlir;

namespace kernelgen {
namespace {

/// GPUs add, multiply and round floats two at a time.
bool worksOnPairs(Operation *op) {
  auto isFloatTile = [](Type type) {
    return kg::isTile(type) && isa<FloatType>(kg::elementOf(type));
  };
  return llvm::all_of(op->getOperandTypes(), isFloatTile) &&
         llvm::all_of(op->getResultTypes(), isFloatTile) &&
         !isa<arith::DivFOp>(op);
}

/// (x + 1) + y becomes (x + y) + 1. An iota's registers differ by constants,
/// and would otherwise each be hoisted out of a loop and kept.
Operation *addConstantLast(ImplicitLocOpBuilder &builder, Operation *op,
                           ValueRange operands) {
  if (!isa<arith::AddIOp>(op) || !kg::isTile(op->getResult(0).getType()))
    return nullptr;
  for (auto [ours, other] : {std::pair(0, 1), {1, 0}})
    if (auto inner = operands[ours].getDefiningOp<arith::AddIOp>();
        inner && matchPattern(inner.getRhs(), m_Constant())) {
      Value sum =
          arith::AddIOp::create(builder, inner.getLhs(), operands[other]);
      return arith::AddIOp::create(builder, sum, inner.getRhs());
    }
  return nullptr;
}

} // namespace

Val LaneLowering::threadPart(const Layout &layout, Axis axis) {
  // Without lane bits the part comes from the wave's number, and stays scalar.
  bool usesLanes =
      llvm::any_of(layout.lanes, [&](TileBit bit) { return bit.axis == axis; });
  TileBits bits = usesLanes ? layout.lanes : TileBits();
  llvm::append_range(bits, layout.waves);
  Val id = usesLanes ? thread : wave, part = i32(0);
  for (unsigned first = 0, end = 1; first < bits.size(); first = end++) {
    if (bits[first].axis != axis)
      continue;
    unsigned index = bits[first].index;
    while (end < bits.size() && bits[end] == TileBit{axis, index + end - first})
      ++end;
    part = part | (((id >> first) & ((1 << (end - first)) - 1)) << index);
  }
  return part;
}

void LaneLowering::lowerElementwise(Operation *op) {
  auto apply = [&](ValueRange operands, size_t width) -> Operation * {
    if (Value cheaper = shortcut(op, operands))
      return cheaper.getDefiningOp();
    if (Operation *sum = addConstantLast(builder, op, operands))
      return sum;
    auto types = llvm::map_to_vector(op->getResultTypes(), [&](Type type) {
      return packedType(kg::elementOf(type), width);
    });
    return builder.insert(Operation::create(
        op->getLoc(), op->getName(), types, operands,
        op->getRawDictionaryAttrs(), op->getPropertiesStorage()));
  };
  if (!kg::isTile(op->getResult(0).getType())) {
    Operation *copy = apply(flatten(op->getOperands()), 1);
    for (auto [old, result] : llvm::zip(op->getResults(), copy->getResults()))
      parts[old] = {result};
    return;
  }

  size_t count = kg::layoutOf(op->getResult(0)).registerCount();
  size_t width = worksOnPairs(op) && count > 1 ? 2 : 1;
  SmallVector<Values> results(op->getNumResults());
  // Broadcasts repeat registers, whose results need computing only once.
  std::map<std::vector<Registers::Identity>, Operation *> computed;
  for (size_t first = 0; first < count; first += width) {
    SmallVector<Registers> operands;
    std::vector<Registers::Identity> key;
    for (Value operand : op->getOperands()) {
      operands.push_back(kg::isTile(operand.getType())
                             ? registersOf(operand).slice(first, width)
                             : Registers(number(operand).value()));
      key.push_back(operands.back().identity());
    }
    Operation *&copy = computed[key];
    if (!copy)
      copy = apply(
          llvm::map_to_vector(
              operands, [&](const Registers &r) { return r.pack(builder); }),
          width);
    for (auto [list, result] : llvm::zip(results, copy->getResults()))
      list.push_back(result);
  }
  for (auto [old, list] : llvm::zip(op->getResults(), results))
    tiles[old] = Registers(list);
}

void LaneLowering::lowerConstant(Operation *op, SplatElementsAttr splat) {
  Value value =
      arith::ConstantOp::create(builder, splat.getSplatValue<TypedAttr>());
  Value tile = op->getResult(0);
  tiles[tile] = Registers(Values(kg::layoutOf(tile).registerCount(), value));
}

void LaneLowering::lower(kg::IotaOp op) {
  Layout layout = kg::layoutOf(op);
  auto axis = Axis(op.getAxis());
  Val part = threadPart(layout, axis);
  Values values;
  for (unsigned i = 0; i < layout.registerCount(); ++i)
    values.push_back((part + positionOf(layout.registers, i)[axis]).value());
  tiles[op] = Registers(values);
}

void LaneLowering::lower(kg::Exp2Op op) {
  Registers source = registersOf(op.getSource());
  Values values;
  for (unsigned i = 0; i < source.size(); ++i)
    values.push_back(exp2(source.at(builder, i), op.getFast()));
  tiles[op] = Registers(values);
}

void LaneLowering::lower(kg::RescaleOp op) {
  Layout layout = kg::layoutOf(op), column = kg::layoutOf(op.getFactors());
  Registers factors = registersOf(op.getFactors());
  Val isOne = wrap(factors.at(builder, 0)) == 1.0;
  for (unsigned i = 1; i < factors.size(); ++i)
    isOne = isOne & (wrap(factors.at(builder, i)) == 1.0);

  Values before = flatten(op.getSource());
  auto multiply = [&](OpBuilder &, Location) {
    size_t width = layout.registerCount() / before.size();
    Values products;
    for (auto [i, piece] : llvm::enumerate(before)) {
      SmallVector<unsigned> rows;
      for (unsigned j = i * width; j < (i + 1) * width; ++j)
        rows.push_back(column.registerAt(positionOf(layout.registers, j)));
      products.push_back(
          (wrap(piece) * wrap(factors.pick(rows).pack(builder))).value());
    }
    scf::YieldOp::create(builder, products);
  };
  auto keep = [&](OpBuilder &, Location) {
    scf::YieldOp::create(builder, before);
  };
  Value isNeeded = inAnyLane((isOne ^ 1).value());
  tiles[op] = Registers(
      scf::IfOp::create(builder, isNeeded, multiply, keep).getResults());
}

/// Lowers an op whose elements each thread already holds.
void LaneLowering::rename(Value source, Value result, Point origin) {
  Layout to = kg::layoutOf(result);
  if (!kg::isTile(source.getType())) {
    tiles[result] =
        Registers(Values(to.registerCount(), number(source).value()));
    return;
  }
  Layout from = kg::layoutOf(source);
  SmallVector<unsigned> indices;
  for (unsigned i = 0; i < to.registerCount(); ++i)
    indices.push_back(from.registerAt(positionOf(to.registers, i)) |
                      from.registerAt(origin));
  tiles[result] = registersOf(source).pick(indices);
}

} // namespace kernelgen
