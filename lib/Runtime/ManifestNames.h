//===- ManifestNames.h - Words that manifest.json uses ----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_RUNTIME_MANIFESTNAMES_H
#define KERNELGEN_LIB_RUNTIME_MANIFESTNAMES_H

#include "kernelgen/Runtime/Manifest.h"
#include "kernelgen/Support/Names.h"

namespace kernelgen {

inline constexpr std::string_view manifestFileName = "manifest.json";

inline constexpr EnumNames<TensorRole, 3> roleNames{
    {"input", "output", "inout"}};
inline constexpr EnumNames<Argument::Kind, 6> argumentKindNames{
    {"tensor", "workspace", "i32", "i64", "packed", "scalar"}};

/// A strided tensor's strides, then its alignment. Other tensors have none.
inline std::vector<std::string> layoutNamesOf(const TensorSpec &tensor) {
  std::vector<std::string> names;
  if (!tensor.strided)
    return names;
  for (size_t axis = 0; axis + 1 < tensor.shape.size(); ++axis)
    names.push_back(tensor.strideName(axis));
  names.push_back(tensor.alignmentName());
  return names;
}

} // namespace kernelgen

#endif // KERNELGEN_LIB_RUNTIME_MANIFESTNAMES_H
