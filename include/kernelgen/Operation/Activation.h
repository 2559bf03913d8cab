//===- Activation.h - The activations that kernels have ---------*- C++ -*-===//

#ifndef KERNELGEN_OPERATION_ACTIVATION_H
#define KERNELGEN_OPERATION_ACTIVATION_H

#include "kernelgen/Support/Names.h"

namespace kernelgen {

/// Gelu is the form with erf, and Relu2 is the square of ReLU.
enum class Activation { Silu, Gelu, GeluTanh, Relu2 };
inline constexpr EnumNames<Activation, 4> activationNames{
    {"silu", "gelu", "gelu_tanh", "relu2"}};

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_ACTIVATION_H
