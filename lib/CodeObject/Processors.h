//===- Processors.h - The processors that we can read -----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_CODEOBJECT_PROCESSORS_H
#define KERNELGEN_LIB_CODEOBJECT_PROCESSORS_H

#include <cstdint>
#include <string_view>

namespace kernelgen {

/// Which of the rules in Hazards.cpp apply. Those of CDNA are not checked.
enum class HazardRules : uint8_t { None, Rdna, Gfx1250 };

/// A unit is the four SIMDs that share an LDS: a CU on CDNA, a WGP elsewhere.
struct Processor {
  std::string_view name;
  unsigned elfMachine;
  unsigned nativeWaveSize;
  unsigned maxWavesPerSimd;
  /// For waves of the native size.
  unsigned vgprsPerSimd;
  unsigned vgprGranule;
  /// 0 where SGPRs never limit occupancy.
  unsigned sgprsPerSimd;
  unsigned ldsKiBPerUnit;
  unsigned ldsGranule;
  HazardRules hazards;
};

/// Both throw BadInput, listing the known processors.
const Processor &processorOfMachine(unsigned elfMachine);
const Processor &processorNamed(std::string_view name);

} // namespace kernelgen

#endif // KERNELGEN_LIB_CODEOBJECT_PROCESSORS_H
