//===- ProblemOps.cpp - An op of the dialect for each operation -----------===//

#include "kernelgen/Dialect/Dialect.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Operations/Expand.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

using namespace mlir;

namespace kernelgen {
namespace {

const Declaration *declarationOf(Operation *op) {
  for (const Declaration *each : allOperations())
    if (op->getName().getStringRef() == "kg." + each->mnemonic)
      return each;
  return nullptr;
}

/// What is of no kind that a parameter has becomes text, for it to refuse.
Setting settingOf(const Parameter &parameter, Attribute attribute) {
  // The unit attribute `persistent` chooses that word.
  if (isa<UnitAttr>(attribute))
    return llvm::is_contained(parameter.words, parameter.attributeName)
               ? Setting(parameter.attributeName)
               : true;
  if (auto flag = dyn_cast<BoolAttr>(attribute))
    return flag.getValue();
  if (auto integer = dyn_cast<IntegerAttr>(attribute);
      integer && integer.getType().isSignlessInteger(64))
    return integer.getInt();
  if (auto number = dyn_cast<FloatAttr>(attribute))
    return number.getValueAsDouble();
  if (auto list = dyn_cast<DenseI64ArrayAttr>(attribute))
    return list.asArrayRef().vec();
  if (auto word = dyn_cast<StringAttr>(attribute))
    return word.str();
  std::string text;
  llvm::raw_string_ostream(text) << attribute;
  return text;
}

std::unique_ptr<DynamicOpDefinition> defineOp(const Declaration &operation,
                                              kg::KGDialect *dialect) {
  auto verify = [](Operation *op) -> LogicalResult {
    if (!isa_and_present<ModuleOp>(op->getParentOp()) || op->getNumOperands() ||
        op->getNumResults() || op->getNumRegions())
      return op->emitOpError("must stand in a module, with only attributes");
    return kg::reportErrors(op, [&] { problemOf(op); });
  };
  auto parse = [](OpAsmParser &parser, OperationState &state) {
    return parser.parseOptionalAttrDict(state.attributes);
  };
  auto print = [](Operation *op, OpAsmPrinter &printer, StringRef) {
    printer << op->getName();
    printer.printOptionalAttrDict(op->getAttrs());
  };
  return DynamicOpDefinition::get(
      operation.mnemonic, dialect, verify,
      [](Operation *) { return success(); }, parse, print);
}

} // namespace

void registerProblemOps(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, kg::KGDialect *dialect) {
    for (const Declaration *each : allOperations())
      dialect->registerDynamicOp(defineOp(*each, dialect));
  });
}

bool isProblemOp(Operation *op) { return declarationOf(op) != nullptr; }

Problem problemOf(Operation *op) {
  const Declaration &operation = *declarationOf(op);
  Parameters parameters = operation.listParameters();
  Settings given;
  for (NamedAttribute attribute : op->getAttrs()) {
    std::string name = attribute.getName().str();
    auto parameter =
        std::ranges::find(parameters, name, &Parameter::attributeName);
    if (parameter == parameters.end())
      badInput("kg.", operation.mnemonic, " has the unknown attribute ",
               quote(name), "; it may have ",
               commaList(parameters, &Parameter::attributeName));
    given[parameter->name] = settingOf(*parameter, attribute.getValue());
  }
  return {operation, given};
}

} // namespace kernelgen
