//===- Activation.h - The gate's function -----------------------*- C++ -*-===//

#ifndef KERNELGEN_KIT_ACTIVATION_H
#define KERNELGEN_KIT_ACTIVATION_H

#include "kernelgen/Builder/Val.h"
#include "kernelgen/Operation/Activation.h"

namespace kernelgen {

/// act(gate) * up, on tiles of f32.
Val activate(Activation activation, Val gate, Val up);

/// gpt-oss's activation: g sigmoid(1.702 g) (u + 1), where g is at most `limit`
/// and u at most that in magnitude.
Val clampedSwiglu(Val limit, Val gate, Val up);

} // namespace kernelgen

#endif // KERNELGEN_KIT_ACTIVATION_H
