//===- Tiles.cpp - Ops that stay within a thread --------------------------===//

#include "LaneLowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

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
  auto apply = [&](ValueRange operands, size_t width) {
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
    values.push_back(exp2(source.at(builder, i), op.getMayFlush()));
  tiles[op] = Registers(values);
}

/// Lowers an op whose elements each thread already holds.
void LaneLowering::rename(Value source, Value result) {
  Layout to = kg::layoutOf(result);
  if (!kg::isTile(source.getType())) {
    tiles[result] =
        Registers(Values(to.registerCount(), number(source).value()));
    return;
  }
  Layout from = kg::layoutOf(source);
  SmallVector<unsigned> indices;
  for (unsigned i = 0; i < to.registerCount(); ++i)
    indices.push_back(from.registerAt(positionOf(to.registers, i)));
  tiles[result] = registersOf(source).pick(indices);
}

} // namespace kernelgen
