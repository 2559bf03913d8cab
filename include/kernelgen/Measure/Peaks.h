//===- Peaks.h - The most that a GPU can do ---------------------*- C++ -*-===//

#ifndef KERNELGEN_MEASURE_PEAKS_H
#define KERNELGEN_MEASURE_PEAKS_H

#include <cstdint>
#include <string>
#include <string_view>

namespace kernelgen {

struct GpuFacts;

struct Peaks {
  /// The product whose data sheet these come from.
  std::string_view product;
  int64_t units = 0;
  double hertz = 0;
  /// Of dense products of 16-bit, 8-bit and 4-bit operands. A width that the
  /// matrix unit lacks has the rate of the next wider one.
  double flops16 = 0, flops8 = 0, flops4 = 0;
  double bytesPerSecond = 0;
  /// Of the last level.
  int64_t cacheBytes = 0;

  double flopsPerSecond(int operandBits) const {
    return operandBits >= 16 ? flops16 : operandBits >= 8 ? flops8 : flops4;
  }
};

/// Of the product that `kernel-gen targets` names for a processor.
Peaks peaksOf(std::string_view arch);

/// The same, corrected by what a GPU's driver reports.
Peaks peaksOf(std::string_view arch, const GpuFacts &gpu);

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_PEAKS_H
