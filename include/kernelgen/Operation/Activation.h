//===- Activation.h - The activations that kernels have ---------*- C++ -*-===//

#ifndef KERNELGEN_OPERATION_ACTIVATION_H
#define KERNELGEN_OPERATION_ACTIVATION_H

#include "kernelgen/Operation/Parameter.h"

namespace kernelgen {

/// Gelu is the form with erf, and Relu2 is the square of ReLU. Situ is SiLU
/// whose linear factor is capped; see GateBounds.
enum class Activation { Silu, Gelu, GeluTanh, Relu2, Situ };
inline constexpr EnumNames<Activation, 5> activationNames{
    {"silu", "gelu", "gelu_tanh", "relu2", "situ"}};

/// What keeps a gate and an up small. A 0 turns `clamp` or `upCap` off.
struct GateBounds {
  /// The gate is first made at most this, and up at most this in magnitude.
  double clamp = 0;
  /// With Situ, a factor x becomes cap tanh(x / cap). These are Kimi-K3's.
  double gateCap = 4, upCap = 25;

  void addCaps(Parameters &list, const std::function<bool()> &isSitu) {
    list.positive("gate_cap", gateCap, "act(g) is X tanh(g / X) sigmoid(g)")
        .onlyWith("the activation situ", isSitu)
        .addedLater();
    list.positive("up_cap", upCap, "Up becomes X tanh(up / X)")
        .orNone()
        .onlyWith("the activation situ", isSitu)
        .addedLater();
  }
};

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_ACTIVATION_H
