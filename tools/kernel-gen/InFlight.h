//===- InFlight.h - Whether decode keeps the memory busy --------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_INFLIGHT_H
#define KERNELGEN_TOOLS_INFLIGHT_H

#include "Measuring.h"
#include "kernelgen/Runtime/Bundle.h"

namespace kernelgen {

/// A launch whose products take less time than its bytes.
struct InFlight : ModelledLaunch {
  std::string kernel;
  /// "tokens=1".
  std::string size;
  /// That have work.
  int64_t workgroups = 0;
};

/// Those of the smallest usual call, on the target's listed product.
std::vector<InFlight> bytesInFlight(const Bundle &bundle,
                                    const TargetSpec &target);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_INFLIGHT_H
