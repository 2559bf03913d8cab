//===- Activation.h - The gate's function -----------------------*- C++ -*-===//

#ifndef KERNELGEN_KIT_ACTIVATION_H
#define KERNELGEN_KIT_ACTIVATION_H

#include "kernelgen/Builder/KernelBuilder.h"
#include "kernelgen/Operation/Activation.h"

namespace kernelgen {

/// A call's values of the GateBounds that are on.
struct GateScalars {
  GateScalars() = default;
  GateScalars(KernelBuilder &k, Activation activation,
              const GateBounds &bounds);

  std::optional<Val> clamp, gateCap, upCap;
};

/// act(gate) * up, on tiles of f32.
Val activate(Activation activation, Val gate, Val up,
             const GateScalars &bounds = {});

/// cap tanh(x / cap).
Val softCap(Val x, Val cap);
Val sigmoid(Val x);

/// gpt-oss's activation: g sigmoid(1.702 g) (u + 1), where g is at most `limit`
/// and u at most that in magnitude.
Val clampedSwiglu(Val limit, Val gate, Val up);

} // namespace kernelgen

#endif // KERNELGEN_KIT_ACTIVATION_H
