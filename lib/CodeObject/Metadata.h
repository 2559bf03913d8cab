//===- Metadata.h - Reads the MessagePack note ------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_CODEOBJECT_METADATA_H
#define KERNELGEN_LIB_CODEOBJECT_METADATA_H

#include "kernelgen/CodeObject/CodeObject.h"

#include <map>

namespace kernelgen {

/// Keyed by the symbol of the kernel's descriptor.
using MetadataBySymbol = std::map<std::string, KernelMetadata>;

void readMetadata(std::string_view bytes, MetadataBySymbol &kernels);

} // namespace kernelgen

#endif // KERNELGEN_LIB_CODEOBJECT_METADATA_H
