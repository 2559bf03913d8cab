//===- ProblemModule.cpp - From a problem to its op -----------------------===//

#include "ProblemModule.h"

#include "kernelgen/Dialect/Dialect.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

using namespace mlir;

namespace kernelgen {
namespace {

void createProblemOp(ImplicitLocOpBuilder &builder, const GemmProblem &p,
                     const CompileOptions &options) {
  auto typeOf = [&](DataType type) {
    return TypeAttr::get(kg::toElementType(builder.getContext(), type));
  };
  LinearInput input = p.input.value_or(LinearInput());
  auto op = kg::GemmOp::create(builder, typeOf(p.type).getValue(), p.n, p.k,
                               p.isInteger() ? typeOf(p.outType) : TypeAttr(),
                               p.singleScale,
                               p.input ? typeOf(input.type) : TypeAttr(),
                               inputActivationNames.nameOf(input.activation),
                               input.rotation, IntegerAttr(), StringAttr());
  op.setM(options.rows);
}

/// The router's attributes come last.
template <typename Op, typename... Args>
void createWithRouter(ImplicitLocOpBuilder &builder, const Router &router,
                      const Args &...args) {
  Op::create(builder, args..., scoringNames.nameOf(router.scoring),
             router.renormalize, router.bias, router.groups, router.topGroups,
             APFloat(router.scale));
}

void createProblemOp(ImplicitLocOpBuilder &builder, const MoeProblem &p,
                     const CompileOptions &) {
  createWithRouter<kg::MoeOp>(
      builder, p.router, kg::toElementType(builder.getContext(), p.type),
      p.hidden, p.inter, p.experts, p.topK,
      activationNames.nameOf(p.activation), combineNames.nameOf(p.combine),
      nameOf(p.format), p.biases, p.interleaved, APFloat(p.swigluLimit),
      p.weightOnInput, p.sharedExperts, p.localExperts, StringAttr());
}

void createProblemOp(ImplicitLocOpBuilder &builder, const RouteProblem &p,
                     const CompileOptions &) {
  createWithRouter<kg::MoeRouteOp>(builder, p.router, p.experts, p.topK);
}

void createProblemOp(ImplicitLocOpBuilder &builder, const AlignProblem &p,
                     const CompileOptions &) {
  kg::MoeAlignOp::create(builder, p.experts, p.block);
}

void createProblemOp(ImplicitLocOpBuilder &builder, const SoftmaxProblem &p,
                     const CompileOptions &options) {
  kg::SoftmaxOp::create(builder,
                        kg::toElementType(builder.getContext(), p.type), p.cols,
                        options.exp2);
}

void createProblemOp(ImplicitLocOpBuilder &builder, const AttentionProblem &p,
                     const CompileOptions &options) {
  DenseI64ArrayAttr lengths;
  if (!options.sequenceLengths.empty())
    lengths = builder.getDenseI64ArrayAttr(options.sequenceLengths);
  kg::AttentionOp::create(
      builder, kg::toElementType(builder.getContext(), p.type), p.heads,
      p.kvHeads, p.headDim, builder.getI64IntegerAttr(p.valueDim), p.causal,
      p.window, p.sinks, p.packed, p.lse, builder.getF64FloatAttr(p.scale),
      lengths, StringAttr(), options.persistent, options.exp2);
}

} // namespace

OwningOpRef<ModuleOp> moduleOf(MLIRContext &context, const Problem &problem,
                               const CompileOptions &options) {
  ImplicitLocOpBuilder builder(UnknownLoc::get(&context), &context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(builder.getLoc());
  builder.setInsertionPointToEnd(module->getBody());
  std::visit([&](const auto &p) { createProblemOp(builder, p, options); },
             problem);
  return module;
}

} // namespace kernelgen
