//===- Work.h - What a call has to do ---------------------------*- C++ -*-===//

#ifndef KERNELGEN_MEASURE_WORK_H
#define KERNELGEN_MEASURE_WORK_H

#include <array>
#include <cstdint>

namespace kernelgen {

struct KernelSpec;

/// The least that any kernel would have to do. Rates are made from these.
struct Work {
  /// Of matrix products, without padding or masked scores; 0 if there are none.
  double flops = 0;
  /// Each tensor once, without the weights of experts that no token chose.
  double bytes = 0;
  /// The width at which the matrix unit takes its operands.
  int operandBits = 16;
};

/// What a kernel's tiles make of that work. All 0 for a kernel without tiles.
struct TiledWork {
  /// Output tiles that hold any live row.
  int64_t tiles = 0;
  /// What the matrix unit executes, padding included.
  double flops = 0;
  /// What the tiles fetch, from a cache or from memory.
  double operandBytes = 0;
};

/// One launch of a call.
struct Stage {
  const KernelSpec *kernel = nullptr;
  /// Counts workgroups. Some may find no tile, or loop over several.
  std::array<int64_t, 3> grid{};
  /// Its bytes include the workspace regions that it is passed.
  Work work;
  TiledWork tiled;
};

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_WORK_H
