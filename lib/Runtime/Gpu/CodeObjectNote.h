//===- CodeObjectNote.h - What an .hsaco says of itself ---------*- C++ -*-===//
//
// HIP reads arguments at the offsets in this note whatever the size of the
// buffer that it is given, and refuses a foreign code object without saying
// why. So we read the note first, without LLVM.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_RUNTIME_GPU_CODEOBJECTNOTE_H
#define KERNELGEN_LIB_RUNTIME_GPU_CODEOBJECTNOTE_H

#include "kernelgen/Runtime/Device.h"

#include <string>

namespace kernelgen {

struct CodeObjectNote {
  int version = 0;
  /// "gfx942:xnack-".
  std::string targetId;
  /// Of the kernel that was asked for, less its hidden arguments.
  ParameterSizes parameters;
};

/// Throws BadInput unless `file` is an AMDGPU code object that holds `kernel`.
CodeObjectNote readCodeObjectNote(std::span<const std::byte> file,
                                  std::string_view kernel);

} // namespace kernelgen

#endif // KERNELGEN_LIB_RUNTIME_GPU_CODEOBJECTNOTE_H
