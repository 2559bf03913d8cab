//===- Expand.cpp - From a problem to kernels and plans -------------------===//

#include "kernelgen/Kernels/Expand.h"

#include "Planner.h"

#include "kernelgen/Support/Error.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kernelgen {
namespace {

/// A discardable attribute of a problem op: a dictionary for each choice.
constexpr StringLiteral tunedKey = "tuned";
/// Another: a dictionary whose names are the "MxN" of tiles to avoid.
constexpr StringLiteral avoidedKey = "avoided";

StringRef textOf(DictionaryAttr choice, StringRef field) {
  auto text = choice.getAs<StringAttr>(field);
  return text ? text.getValue() : "";
}

SmallVector<Attribute> tunedChoices(Operation *op) {
  auto choices = op->getAttrOfType<ArrayAttr>(tunedKey);
  return choices ? llvm::to_vector_of<Attribute>(choices)
                 : SmallVector<Attribute>();
}

void addPlansOf(Planner &planner, Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<kg::GemmOp, kg::MoeOp, kg::MoeRouteOp, kg::MoeAlignOp,
            kg::SoftmaxOp, kg::AttentionOp>(
          [&](auto problem) { addPlans(planner, problem); });
}

void addTunedPlans(Operation *op) {
  // Choices that are alike but for their sizes share their kernels.
  std::map<std::pair<StringRef, StringRef>, size_t> numbers;
  for (Attribute entry : tunedChoices(op)) {
    auto choice = dyn_cast<DictionaryAttr>(entry);
    if (!choice)
      badInput("each entry of '", tunedKey.str(), "' must be a dictionary");
    StringRef schedule = textOf(choice, "schedule"),
              exp2 = textOf(choice, "exp2");
    OwningOpRef<Operation *> variant = op->clone();
    if (!schedule.empty())
      variant.get()->setAttr("schedule", choice.get("schedule"));
    // An arm that the user has asked for stands.
    if (auto arm = op->getAttrOfType<StringAttr>("exp2");
        !exp2.empty() && (!arm || arm == "auto"))
      variant.get()->setAttr("exp2", choice.get("exp2"));
    size_t number =
        numbers.try_emplace({schedule, exp2}, numbers.size()).first->second;
    Planner planner(op, choice, "_tuned" + std::to_string(number));
    addPlansOf(planner, *variant);
  }
  // Kernels outside every plan pack weights, and the usual plans bring theirs.
  auto module = op->getParentOfType<ModuleOp>();
  DenseSet<StringRef> launched;
  for (kg::PlanOp plan : module.getOps<kg::PlanOp>())
    launched.insert_range(
        plan.getKernels().getAsValueRange<FlatSymbolRefAttr>());
  for (kg::KernelOp kernel :
       llvm::make_early_inc_range(module.getOps<kg::KernelOp>()))
    if (!launched.contains(kernel.getName()))
      kernel.erase();
}

} // namespace

Planner::Planner(Operation *problem, DictionaryAttr tuned, std::string suffix)
    : module(problem->getParentOfType<ModuleOp>()), gpu(kg::targetOf(module)),
      builder(problem->getLoc(), problem->getContext()), tuned(tuned),
      suffix(std::move(suffix)) {}

void Planner::limit(StringRef size, int64_t max) {
  if (tuned)
    return;
  builder.setInsertionPointToEnd(module.getBody());
  kg::SizeOp::create(builder, size, max);
}

void Planner::plan(StringRef name, const Expr &when,
                   ArrayRef<std::string> kernels, StringRef reason,
                   int64_t tileRows) {
  SmallVector<Attribute> symbols;
  for (const std::string &kernel : kernels)
    symbols.push_back(FlatSymbolRefAttr::get(builder.getContext(), kernel));
  builder.setInsertionPointToEnd(module.getBody());
  auto plan =
      kg::PlanOp::create(builder, name, when.str(),
                         builder.getArrayAttr(symbols), reason, tileRows);
  if (!tuned)
    return;
  plan.setName((textOf(tuned, "name") + "_" + name).str());
  plan.setPredicate((Expr::parse(textOf(tuned, "when")) && when).str());
  plan.setReason(textOf(tuned, "reason"));
}

std::vector<std::string> avoidedTiles(Operation *problem) {
  std::vector<std::string> tiles;
  if (auto avoided = problem->getAttrOfType<DictionaryAttr>(avoidedKey))
    for (NamedAttribute tile : avoided)
      tiles.push_back(tile.getName().str());
  return tiles;
}

void avoidTile(kg::ProblemOp op, StringRef tile) {
  NamedAttrList avoided(op->getAttrOfType<DictionaryAttr>(avoidedKey));
  avoided.set(tile.rsplit('x').first, UnitAttr::get(op.getContext()));
  op->setAttr(avoidedKey, avoided.getDictionary(op.getContext()));
}

void expandProblem(kg::ProblemOp op) {
  addTunedPlans(op);
  Planner planner(op);
  addPlansOf(planner, op);
}

void addTunedChoice(kg::ProblemOp op, StringRef name, StringRef when,
                    StringRef schedule, StringRef exp2, StringRef reason) {
  Builder builder(op.getContext());
  auto field = [&](StringRef key, StringRef text) {
    return builder.getNamedAttr(key, builder.getStringAttr(text));
  };
  SmallVector<Attribute> choices = tunedChoices(op);
  choices.push_back(builder.getDictionaryAttr(
      {field("name", name), field("when", when), field("schedule", schedule),
       field("exp2", exp2), field("reason", reason)}));
  op->setAttr(tunedKey, builder.getArrayAttr(choices));
}

} // namespace kernelgen
