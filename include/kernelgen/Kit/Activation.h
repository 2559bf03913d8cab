//===- Activation.h - The gate's function -----------------------*- C++ -*-===//

#ifndef KERNELGEN_KIT_ACTIVATION_H
#define KERNELGEN_KIT_ACTIVATION_H

#include "kernelgen/Builder/Val.h"
#include "kernelgen/Operation/Activation.h"

namespace kernelgen {

/// act(gate) * up, on tiles of f32. With a `limit`, the gate is first made at
/// most that, and up at most that in magnitude.
Val activate(Activation activation, Val gate, Val up,
             std::optional<Val> limit = std::nullopt);

Val sigmoid(Val x);

/// gpt-oss's activation: g sigmoid(1.702 g) (u + 1), where g is at most `limit`
/// and u at most that in magnitude.
Val clampedSwiglu(Val limit, Val gate, Val up);

} // namespace kernelgen

#endif // KERNELGEN_KIT_ACTIVATION_H
