//===- Session.cpp - An MLIR context whose failures become Errors ---------===//

#include "Session.h"

#include "kernelgen/Driver/Pipeline.h"
#include "kernelgen/Operations/Expand.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Text.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringSet.h"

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

bool isInName(char c) {
  return llvm::isAlnum(c) || StringRef("_$.-").contains(c);
}

/// An argument is followed by ":", and a list of results ends in "=".
bool mayDefine(StringRef text, size_t nameLength) {
  constexpr size_t mostBytes = 4096;
  StringRef after = text.take_front(mostBytes).drop_while([](char c) {
    return isInName(c) || llvm::isSpace(c) || c == ',' || c == '%';
  });
  bool endsInGroup = after.consume_front(":") && !after.empty() &&
                     llvm::isDigit(after.front());
  return text.substr(nameLength).ltrim().starts_with(":") || endsInGroup ||
         after.empty() || after.starts_with("=");
}

/// When MLIR 22 fails on a file in which a name came before its definition, it
/// may write to freed memory. No region here has two blocks, so no valid file
/// has such a name. This finds those whose first mention cannot be a
/// definition.
void checkDefinitions(const std::filesystem::path &path, StringRef text) {
  llvm::StringSet<> mentioned;
  for (StringRef rest = text; !rest.empty();) {
    rest =
        rest.drop_until([](char c) { return StringRef("%\"/").contains(c); });
    if (rest.starts_with("//")) {
      rest = rest.split('\n').second;
    } else if (rest.consume_front("\"")) {
      while (!rest.empty() && !rest.consume_front("\""))
        rest = rest.substr(rest.front() == '\\' ? 2 : 1);
    } else if (rest.consume_front("%")) {
      StringRef name = rest.take_while(isInName);
      if (mentioned.insert(name).second && !mayDefine(rest, name.size()))
        badInput(path.string(), ':',
                 text.drop_back(rest.size()).count('\n') + 1, ": %",
                 printable(name, maxMessageLength),
                 " is used before it is defined");
    } else {
      rest = rest.substr(1);
    }
  }
}

/// MLIR lets any op carry any attribute, so a misspelt one would be ignored.
WalkResult checkAttributes(Operation *op) {
  if (isa<ModuleOp>(op) || isProblemOp(op) || op->getDiscardableAttrs().empty())
    return WalkResult::advance();
  InFlightDiagnostic error = op->emitOpError("has the unknown attribute '");
  error << op->getDiscardableAttrs().begin()->getName().getValue()
        << "'; it may have ";
  ArrayRef<StringAttr> known = op->getName().getAttributeNames();
  llvm::interleaveComma(known, error,
                        [&](StringAttr name) { error << name.getValue(); });
  error << (known.empty() ? "none" : "");
  return WalkResult::interrupt();
}

} // namespace

Session::Session(llvm::ThreadPoolInterface *threads) {
  if (threads)
    mlirContext.setThreadPool(*threads);
  else
    mlirContext.enableMultithreading();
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
  if (auto name = dyn_cast<NameLoc>(location))
    messages += name.getName().str() + ": ";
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
  checkDefinitions(path, text);
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(
      text, ParserConfig(&mlirContext), path.string());
  check(success(module && !module->walk(checkAttributes).wasInterrupted()));
  return module;
}

} // namespace kernelgen
