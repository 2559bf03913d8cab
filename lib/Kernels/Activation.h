//===- Activation.h - The gate's function -----------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_KERNELS_ACTIVATION_H
#define KERNELGEN_LIB_KERNELS_ACTIVATION_H

#include "kernelgen/Builder/Val.h"

namespace kernelgen {

/// act(gate) * up, on tiles of f32.
Val activate(Activation activation, Val gate, Val up);

/// gpt-oss's activation; see MoeProblem::swigluLimit.
Val clampedSwiglu(double limit, Val gate, Val up);

} // namespace kernelgen

#endif // KERNELGEN_LIB_KERNELS_ACTIVATION_H
