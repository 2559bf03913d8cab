//===- ManifestNames.h - Words that manifest.json uses ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_RUNTIME_MANIFESTNAMES_H
#define KERNELGEN_LIB_RUNTIME_MANIFESTNAMES_H

#include "kernelgen/Runtime/Manifest.h"
#include "kernelgen/Support/Names.h"

namespace kernelgen {

inline constexpr std::string_view manifestFileName = "manifest.json";

inline constexpr EnumNames<TensorRole, 3> roleNames{
    {"input", "output", "inout"}};
inline constexpr EnumNames<Argument::Kind, 4> argumentKindNames{
    {"tensor", "workspace", "i32", "i64"}};

} // namespace kernelgen

#endif // KERNELGEN_LIB_RUNTIME_MANIFESTNAMES_H
