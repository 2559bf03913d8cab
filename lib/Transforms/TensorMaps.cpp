//===- TensorMaps.cpp - Describing a view to the copy engine --------------===//

#include "TensorMaps.h"

#include "kernelgen/Dialect/Facts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// What the runtime can evaluate a number from, if anything.
std::optional<std::string> expressionOf(Value value, kg::KernelOp kernel) {
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    return std::to_string(constant.getSExtValue());
  if (Operation *op = value.getDefiningOp())
    return isa<kg::AssumeOp, arith::ExtSIOp>(op)
               ? expressionOf(op->getOperand(0), kernel)
               : std::nullopt;
  auto argument = cast<BlockArgument>(value);
  if (argument.getOwner() != kernel.getBody())
    return std::nullopt;
  return kernel
      .getArgAttrOfType<StringAttr>(argument.getArgNumber(),
                                    kg::KernelOp::valueKey)
      .str();
}

} // namespace

Value tensorMapFor(const kg::Place &place, kg::SharedType tile,
                   kg::KernelOp kernel) {
  auto view = place.memory.getDefiningOp<kg::ViewOp>();
  std::optional<std::string> stride = expressionOf(view.getStride(), kernel);
  APInt cols;
  tile = kg::boxOf(place, tile);
  if (place.isIndexed(Row) || !stride ||
      tile.getShape()[Row] > kg::maxMapRows || tile.getShape()[Row] % 8 != 0 ||
      kg::copyWidth(place, tile) < kg::copyBytes ||
      kg::knownMultiple(view.getStride()) * kg::elementBytesOf(tile) <
          kg::copyBytes ||
      !matchPattern(view.getCols(), m_ConstantInt(&cols)) ||
      !cols.isStrictlyPositive())
    return {};

  Builder builder(kernel);
  unsigned base = cast<BlockArgument>(view.getBase()).getArgNumber();
  Type type = kg::TensorMapType::get(kernel.getContext(), tile);
  DictionaryAttr attributes = builder.getDictionaryAttr(
      {{kg::KernelOp::nameKey, kernel.getArgAttr(base, kg::KernelOp::nameKey)},
       {kg::KernelOp::shapeKey,
        builder.getStrArrayAttr(
            {std::to_string(cols.getSExtValue()), *stride})}});
  for (BlockArgument argument : kernel.getArguments())
    if (argument.getType() == type &&
        kernel.getArgAttrDict(argument.getArgNumber()) == attributes)
      return argument;
  (void)kernel.insertArgument(kernel.getNumArguments(), type, attributes,
                              view.getLoc());
  return kernel.getArguments().back();
}

} // namespace kernelgen
