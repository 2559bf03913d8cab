//===- Session.cpp - An MLIR context whose failures become Errors ---------===//

#include "Session.h"

#include "kernelgen/Driver/Pipeline.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Text.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;

namespace kernelgen {
namespace {

constexpr uint64_t maxSourceBytes = 16 << 20;
/// MLIR's parser recurses on each bracket.
constexpr int64_t maxNesting = 200;
constexpr size_t maxMessageLength = 2000;

void checkNesting(const std::filesystem::path &path, StringRef text) {
  int64_t depth = 0;
  for (StringRef line : llvm::split(text, '\n')) {
    char previous = 0;
    for (char c : line.split("//").first) {
      if (StringRef("([{<").contains(c) && ++depth > maxNesting)
        badInput(path.string(), ": brackets nest more than ", maxNesting,
                 " deep");
      if (StringRef(")]}>").contains(c) && previous != '-' && depth > 0)
        --depth;
      previous = c;
    }
  }
}

} // namespace

Session::Session() {
  DialectRegistry registry;
  registerDialects(registry);
  // Kernels are lowered on several threads, where no dialect may be loaded.
  OpPassManager lowering;
  addLoweringPasses(lowering);
  lowering.getDependentDialects(registry);
  mlirContext.appendDialectRegistry(registry);
  mlirContext.loadAllAvailableDialects();
  mlirContext.printOpOnDiagnostic(false);
  mlirContext.getDiagEngine().registerHandler(
      [this](Diagnostic &diagnostic) { record(diagnostic); });
}

void Session::record(Diagnostic &diagnostic) {
  std::scoped_lock lock(mutex);
  if (diagnostic.getSeverity() != DiagnosticSeverity::Error ||
      !messages.empty())
    return;
  Location location = diagnostic.getLocation();
  if (auto place = location->findInstanceOf<FileLineColLoc>())
    messages = strCat(place.getFilename().str(), ':', place.getLine(), ':',
                      place.getColumn(), ": ");
  else if (auto name = dyn_cast<NameLoc>(location))
    messages = name.getName().str() + ": ";
  messages += printable(diagnostic.str(), maxMessageLength);
}

void Session::check(LogicalResult result) {
  std::scoped_lock lock(mutex);
  if (failed(result))
    badInput(messages);
}

OwningOpRef<ModuleOp> Session::parse(const std::filesystem::path &path) {
  std::string contents = readFile(path, maxSourceBytes);
  StringRef text = contents;
  text.consume_front("\xEF\xBB\xBF");
  checkNesting(path, text);
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(
      text, ParserConfig(&mlirContext), path.string());
  check(success(static_cast<bool>(module)));
  return module;
}

} // namespace kernelgen
