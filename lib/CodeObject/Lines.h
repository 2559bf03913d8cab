//===- Lines.h - A code object's table of source lines ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_CODEOBJECT_LINES_H
#define KERNELGEN_LIB_CODEOBJECT_LINES_H

#include "llvm/Object/ELF.h"

#include <map>

namespace kernelgen {

/// See CodeObject::lines. They only adorn messages, so what is damaged is left
/// out.
std::map<uint64_t, std::string> readLines(const llvm::object::ELF64LEFile &elf);

} // namespace kernelgen

#endif // KERNELGEN_LIB_CODEOBJECT_LINES_H
