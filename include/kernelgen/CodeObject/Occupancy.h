//===- Occupancy.h - How many waves fit on a compute unit -------*- C++ -*-===//

#ifndef KERNELGEN_CODEOBJECT_OCCUPANCY_H
#define KERNELGEN_CODEOBJECT_OCCUPANCY_H

#include "kernelgen/CodeObject/CodeObject.h"

namespace kernelgen {

/// A unit is the SIMDs that share an LDS: a CU on CDNA, a WGP elsewhere.
constexpr unsigned simdsPerUnit = 4;

/// With the largest workgroup that the kernel was compiled for.
struct Occupancy {
  unsigned wavesPerGroup = 0;
  /// On one unit; 0 if not even one fits.
  unsigned groups = 0;

  unsigned wavesPerSimd() const {
    return (groups * wavesPerGroup + simdsPerUnit - 1) / simdsPerUnit;
  }
};

Occupancy occupancyOf(std::string_view arch, const KernelCode &kernel);

} // namespace kernelgen

#endif // KERNELGEN_CODEOBJECT_OCCUPANCY_H
