//===- Lines.cpp - A code object's table of source lines ------------------===//

#include "Lines.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include "llvm/DebugInfo/DWARF/DWARFContext.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace kernelgen {

std::map<uint64_t, std::string> readLines(const object::ELF64LEFile &elf) {
  StringMap<std::unique_ptr<MemoryBuffer>> sections;
  for (const auto &section : cantFail(elf.sections())) {
    std::optional name = expectedToOptional(elf.getSectionName(section));
    std::optional bytes = expectedToOptional(elf.getSectionContents(section));
    if (name && bytes && name->consume_front(".") && name->starts_with("debug"))
      sections[*name] = MemoryBuffer::getMemBufferCopy(toStringRef(*bytes));
  }
  if (!sections.contains("debug_line"))
    return {};

  constexpr size_t maxNameLength = 200;
  auto ignore = [](llvm::Error error) { consumeError(std::move(error)); };
  std::unique_ptr<DWARFContext> dwarf = DWARFContext::create(
      sections, /*AddrSize=*/8, /*isLittleEndian=*/true, ignore, ignore);
  std::map<uint64_t, std::string> lines;
  for (const std::unique_ptr<DWARFUnit> &unit : dwarf->compile_units()) {
    const DWARFDebugLine::LineTable *table =
        dwarf->getLineTableForUnit(unit.get());
    if (!table)
      continue;
    for (const DWARFDebugLine::Row &row : table->Rows) {
      std::string file, &line = lines[row.Address.Address];
      if (row.Line != 0 && !row.EndSequence &&
          table->getFileNameByIndex(
              row.File, "", DILineInfoSpecifier::FileLineInfoKind::BaseNameOnly,
              file))
        line = strCat(printable(file, maxNameLength), ':', row.Line);
    }
  }
  return lines;
}

} // namespace kernelgen
