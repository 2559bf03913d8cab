//===- Processors.h - The processors that we can read -----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_CODEOBJECT_PROCESSORS_H
#define KERNELGEN_LIB_CODEOBJECT_PROCESSORS_H

#include <cstdint>
#include <string_view>

namespace kernelgen {

/// One bit for each group of rules that findHazards knows.
enum HazardRules : uint32_t {
  // WaitStateHazards.cpp. Each generation adds to those before it.
  Cdna2WaitStates = 1 << 0,
  Cdna3WaitStates = 1 << 1,
  Cdna4WaitStates = 1 << 2,
  /// The manuals say that such a store needs no wait state. It needs one.
  SgprOffsetStores = 1 << 3,
  // IssueHazards.cpp
  WmmaChains = 1 << 4,
  Coexecution = 1 << 5,
  HalfWrites = 1 << 6,
  TransferDepth = 1 << 7,
  LostVgprMsb = 1 << 8,
  PermPk16 = 1 << 9,
  // OperandHazards.cpp
  PackedF32 = 1 << 10,
  PairParity = 1 << 11,
  WidePairs = 1 << 12,
  Bf16Constants = 1 << 13,
  AddPc = 1 << 14,
  // Hazards.cpp
  Entry = 1 << 15,
  // MissingWaits.cpp
  TranscendentalUses = 1 << 16,
  ScalarForwarding = 1 << 17,
  CacheOrder = 1 << 18,
  // IssueHazards.cpp
  ExecPermutes = 1 << 19,
  Deallocation = 1 << 20,
};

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
  /// A set of HazardRules.
  unsigned hazards;
};

/// Both throw BadInput, listing the known processors.
const Processor &processorOfMachine(unsigned elfMachine);
const Processor &processorNamed(std::string_view name);

} // namespace kernelgen

#endif // KERNELGEN_LIB_CODEOBJECT_PROCESSORS_H
