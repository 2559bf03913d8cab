//===- ProblemOps.cpp - Verifying problem ops -----------------------------===//

#include "kernelgen/Dialect/Dialect.h"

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

DataType dataTypeOf(Type type) {
  return type.isBF16() ? DataType::BF16 : DataType::F16;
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

} // namespace kernelgen::kg
