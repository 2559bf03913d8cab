//===- ProblemOps.cpp - Verifying problem ops -----------------------------===//

#include "kernelgen/Dialect/Dialect.h"
#include "kernelgen/Target/Exp2Policy.h"

using namespace mlir;

namespace kernelgen::kg {
namespace {

LogicalResult verifyProblem(ProblemOp op) {
  if (std::optional<std::string> fault = findFault(op.getProblem()))
    return op.emitError(*fault);
  return success();
}

LogicalResult verifyType(Operation *op, Type type) {
  if (type.isBF16() || type.isF16())
    return success();
  return op->emitOpError() << "takes the types bf16 and f16, not " << type;
}

LogicalResult verifyExp2(Operation *op, StringRef arm) {
  if (arm == "auto" || parseExp2Arm(arm))
    return success();
  return op->emitError() << "exp2 is '" << arm
                         << "'; it must be auto, fast or guarded";
}

DataType dataTypeOf(Type type) {
  return toDataType(type).value_or(DataType::BF16);
}

} // namespace

Problem GemmOp::getProblem() {
  return GemmProblem{dataTypeOf(getType()), getNAttr().getInt(),
                     getKAttr().getInt()};
}

LogicalResult GemmOp::verify() {
  if (IntegerAttr m = getMAttr(); m && (m.getInt() < 1 || m.getInt() > INT_MAX))
    return emitError() << "m is " << m.getInt() << "; it must be from 1 to "
                       << INT_MAX;
  return failure(failed(verifyType(*this, getType())) ||
                 failed(verifyProblem(*this)));
}

Problem MoeOp::getProblem() {
  return MoeProblem{dataTypeOf(getType()),
                    getHiddenAttr().getInt(),
                    getInterAttr().getInt(),
                    getExpertsAttr().getInt(),
                    getTopKAttr().getInt(),
                    parseActivation(getActivation()).value_or(Activation::Silu),
                    parseCombine(getCombine()).value_or(Combine::Reduce)};
}

LogicalResult MoeOp::verify() {
  if (!parseActivation(getActivation()))
    return emitError() << "unknown activation '" << getActivation()
                       << "'; it must be silu, gelu or gelu_tanh";
  if (!parseCombine(getCombine()))
    return emitError() << "unknown combine '" << getCombine()
                       << "'; it must be reduce or atomic";
  return failure(failed(verifyType(*this, getType())) ||
                 failed(verifyProblem(*this)));
}

Problem MoeAlignOp::getProblem() {
  return AlignProblem{getExpertsAttr().getInt(), getBlockAttr().getInt()};
}

LogicalResult MoeAlignOp::verify() { return verifyProblem(*this); }

Problem SoftmaxOp::getProblem() {
  return SoftmaxProblem{dataTypeOf(getType()), getColsAttr().getInt()};
}

LogicalResult SoftmaxOp::verify() {
  if (!toDataType(getType()))
    return emitOpError() << "takes the types f32, bf16 and f16, not "
                         << getType();
  return failure(failed(verifyExp2(*this, getExp2())) ||
                 failed(verifyProblem(*this)));
}

Problem AttentionOp::getProblem() {
  int64_t width = getHeadDimAttr().getInt();
  return AttentionProblem{
      .type = dataTypeOf(getType()),
      .heads = getHeadsAttr().getInt(),
      .kvHeads = getKvHeadsAttr().getInt(),
      .headDim = width,
      .valueDim = static_cast<int64_t>(getValueDim().value_or(width)),
      .causal = getCausal(),
      .window = static_cast<int64_t>(getWindow()),
      .sinks = getSinks(),
      .packed = getPacked(),
      .lse = getLse(),
      .scale = getScale() ? getScaleAttr().getValueAsDouble()
                          : 1 / std::sqrt(static_cast<double>(width))};
}

LogicalResult AttentionOp::verify() {
  for (int64_t length : getLengths().value_or(ArrayRef<int64_t>()))
    if (length < 1 || length > INT_MAX)
      return emitError() << "a sequence length is " << length
                         << "; it must be from 1 to " << INT_MAX;
  return failure(failed(verifyType(*this, getType())) ||
                 failed(verifyExp2(*this, getExp2())) ||
                 failed(verifyProblem(*this)));
}

} // namespace kernelgen::kg
