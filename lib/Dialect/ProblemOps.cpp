//===- ProblemOps.cpp - Verifying problem ops -----------------------------===//

#include "kernelgen/Dialect/Dialect.h"
#include "kernelgen/Support/Text.h"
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
  return type ? toDataType(type).value_or(DataType::BF16) : DataType::BF16;
}

template <typename Enum, size_t Count>
LogicalResult verifyWord(Operation *op, StringRef what, StringRef word,
                         const EnumNames<Enum, Count> &known) {
  if (known.parse(word))
    return success();
  return op->emitError() << "unknown " << what << " '" << word
                         << "'; it must be one of " << commaList(known.names);
}

template <typename Op>
Router routerOf(Op op) {
  return {scoringNames.parse(op.getScoring()).value_or(Scoring::Softmax),
          op.getRenormalize(),
          op.getRouterBias(),
          static_cast<int64_t>(op.getGroups()),
          static_cast<int64_t>(op.getTopGroups()),
          op.getRouteScale().convertToDouble()};
}

} // namespace

Problem GemmOp::getProblem() {
  GemmProblem problem{.type = dataTypeOf(getType()),
                      .n = getNAttr().getInt(),
                      .k = getKAttr().getInt(),
                      .outType = dataTypeOf(getOutType().value_or(Type())),
                      .singleScale = getSingleScale()};
  if (std::optional<Type> type = getInputType())
    problem.input = {dataTypeOf(*type),
                     inputActivationNames.parse(getActivation())
                         .value_or(InputActivation::None),
                     static_cast<int64_t>(getRotation())};
  return problem;
}

LogicalResult GemmOp::verify() {
  if (IntegerAttr m = getMAttr(); m && (m.getInt() < 1 || m.getInt() > INT_MAX))
    return emitError() << "m is " << m.getInt() << "; it must be from 1 to "
                       << INT_MAX;
  for (std::optional<Type> type : {getOutType(), getInputType()})
    if (type && !(isa<FloatType>(*type) && toDataType(*type)))
      return emitOpError() << "takes and gives the floats bf16, f16 and f32, "
                           << "not " << *type;
  if (!getInputType() && (getActivation() != "none" || getRotation()))
    return emitOpError("needs an input_type to activate or rotate");
  return failure((!getType().isSignlessInteger(8) &&
                  failed(verifyType(*this, getType()))) ||
                 failed(verifyWord(*this, "activation", getActivation(),
                                   inputActivationNames)) ||
                 failed(verifyProblem(*this)));
}

Problem MoeOp::getProblem() {
  return MoeProblem{
      dataTypeOf(getType()),
      getHiddenAttr().getInt(),
      getInterAttr().getInt(),
      getExpertsAttr().getInt(),
      getTopKAttr().getInt(),
      activationNames.parse(getActivation()).value_or(Activation::Silu),
      combineNames.parse(getCombine()).value_or(Combine::Reduce),
      parseFormat(getWeights()).value_or(Format::Plain),
      routerOf(*this),
      getBiases(),
      getInterleaved(),
      getSwigluLimit().convertToDouble(),
      getWeightOnInput(),
      static_cast<int64_t>(getSharedExperts()),
      static_cast<int64_t>(getLocalExperts())};
}

LogicalResult MoeOp::verify() {
  if (!parseFormat(getWeights()))
    return emitError() << "unknown weights '" << getWeights()
                       << "'; they must be one of "
                       << commaList(allFormats(), &FormatSpec::name);
  return failure(
      failed(verifyType(*this, getType())) ||
      failed(
          verifyWord(*this, "activation", getActivation(), activationNames)) ||
      failed(verifyWord(*this, "combine", getCombine(), combineNames)) ||
      failed(verifyWord(*this, "scoring", getScoring(), scoringNames)) ||
      failed(verifyProblem(*this)));
}

Problem MoeRouteOp::getProblem() {
  return RouteProblem{getExpertsAttr().getInt(), getTopKAttr().getInt(),
                      routerOf(*this)};
}

LogicalResult MoeRouteOp::verify() {
  return failure(
      failed(verifyWord(*this, "scoring", getScoring(), scoringNames)) ||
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
