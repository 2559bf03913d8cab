//===- Activation.h - The activations that kernels have ---------*- C++ -*-===//

#ifndef KERNELGEN_OPERATION_ACTIVATION_H
#define KERNELGEN_OPERATION_ACTIVATION_H

#include "kernelgen/Support/Names.h"

namespace kernelgen {

/// Gelu is the form with erf.
enum class Activation { Silu, Gelu, GeluTanh };
inline constexpr EnumNames<Activation, 3> activationNames{
    {"silu", "gelu", "gelu_tanh"}};

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_ACTIVATION_H
