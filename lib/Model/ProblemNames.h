//===- ProblemNames.h - Words for a problem's choices -----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_PROBLEMNAMES_H
#define KERNELGEN_LIB_MODEL_PROBLEMNAMES_H

#include "kernelgen/Model/Problem.h"

namespace kernelgen {

inline constexpr EnumNames<Activation, 3> activationNames{
    {"silu", "gelu", "gelu_tanh"}};
inline constexpr EnumNames<Combine, 2> combineNames{{"reduce", "atomic"}};

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_PROBLEMNAMES_H
