//===- Costs.h - What each instruction takes and waits for ------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_TIMING_COSTS_H
#define KERNELGEN_LIB_EMULATOR_TIMING_COSTS_H

#include "kernelgen/CodeObject/Disassembler.h"

namespace kernelgen::timing {

/// Times are in cycles. Rates are for one unit, which has four SIMDs.
struct Pipeline {
  /// Between two instructions of a wave, which is also what one takes of the
  /// VALU or the SALU.
  unsigned issue;
  unsigned valuLatency, saluLatency;
  unsigned transcendental;
  /// How long a matrix instruction keeps other VALU work out, at most.
  unsigned matrixHoldsValu;
  /// Of a SIMD in one cycle, by the operands' type; 0 for one that it lacks.
  unsigned flops32, flops16, flopsInt8, flopsFloat8, flops4;
  unsigned ldsBytesPerCycle, pathBytesPerCycle;
  /// Otherwise stores count with loads, and scalar loads with LDS accesses.
  bool hasStoreCounter, hasScalarCounter;
};

const Pipeline &pipelineOf(std::string_view arch);

enum class Kind : uint8_t {
  Matrix,
  Valu,
  Salu,
  Lds,
  Memory,
  ScalarLoad,
  /// Waits, nops and hints, which need no unit.
  Internal,
  /// s_barrier is one of each.
  Signal,
  AwaitBarrier,
};

enum class Queue : uint8_t { Load, Store, Lds, Scalar, Async, Tensor };
constexpr size_t queues = 6;

/// VGPRs, AGPRs and SGPRs, in one numbering.
constexpr unsigned registers = 1536;
struct Registers {
  unsigned first = 0, count = 0;
};

struct Step {
  Kind kind = Kind::Internal;
  /// Until the wave's next instruction; until the unit's; until the result.
  unsigned issue = 0, holds = 0, latency = 0;
  /// Of the whole wave.
  unsigned bytes = 0;
  uint64_t flops = 0;
  /// What counts an access.
  Queue queue = Queue::Load;
  /// How many accesses may still be in flight when the wave goes on.
  std::vector<std::pair<Queue, unsigned>> limits;
  /// Loads write nothing here, since waits guard their results.
  std::vector<Registers> reads, writes;
  std::optional<unsigned> priority;
};

/// Prices a wave's instructions, in the order in which it meets them.
class Pricer {
public:
  Pricer(const Pipeline &pipeline, unsigned waveSize)
      : pipeline(pipeline), waveSize(waveSize) {}

  /// A matrix instruction whose cycles are not known holds its unit for none.
  std::vector<Step> price(std::span<const DecodedInstruction> code,
                          std::span<const size_t> path);

private:
  using Words = std::span<const std::string_view>;
  Step priceScalar(Words words);
  Step priceVector(Words words, uint64_t flops) const;
  Step priceAccess(Words words) const;
  void addLimit(Step &step, std::string_view counter, unsigned left) const;
  void addOperands(Step &step, Words words, bool hasResult) const;

  const Pipeline &pipeline;
  unsigned waveSize;
  /// The operand of the latest s_set_vgpr_msb.
  unsigned banks = 0;
};

} // namespace kernelgen::timing

#endif // KERNELGEN_LIB_EMULATOR_TIMING_COSTS_H
