//===- Simd.h - Waves that take turns to issue ------------------*- C++ -*-===//
//
// The four SIMDs of a unit are taken to do the same at the same time. So one is
// followed, and an access takes four turns at the LDS or the path to memory.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_TIMING_SIMD_H
#define KERNELGEN_LIB_EMULATOR_TIMING_SIMD_H

#include "Costs.h"
#include "kernelgen/Emulator/Timing.h"

namespace kernelgen::timing {

/// `trip` holds a matrix instruction.
LoopTiming runLoop(const Pipeline &pipeline, const Calibration &fit,
                   Occupancy occupancy, std::span<const Step> trip);

/// The cycles until every wave has passed `steps` and its accesses are done.
double runOnce(const Pipeline &pipeline, const Calibration &fit,
               Occupancy occupancy, std::span<const Step> steps);

} // namespace kernelgen::timing

#endif // KERNELGEN_LIB_EMULATOR_TIMING_SIMD_H
