//===- Addressing.h - Where global and buffer accesses go -------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_ADDRESSING_H
#define KERNELGEN_LIB_EMULATOR_ADDRESSING_H

#include "Statement.h"
#include "Wave.h"

namespace kernelgen::emu {

struct LaneAddresses {
  PerLane<u64> address;
  /// How many bytes of the access pass a buffer's range check. Loads of the
  /// rest give zero, and stores are dropped.
  PerLane<uint8_t> bytesInRange;
};

/// The address operands of a global, flat, scratch or buffer instruction.
class Addressing {
public:
  enum class Space : uint8_t { Global, Flat, Scratch, Buffer };

  /// `bytes` is the size of one lane's access.
  Addressing(Statement &statement, Space space, unsigned bytes);

  /// The data of a global store stands between these two in the text.
  void takeVectorPart(Statement &statement);
  void takeScalarPart(Statement &statement);

  Space space() const { return kind; }
  i64 immediateOffset() const { return offset; }
  void resolve(Wave &wave, LaneAddresses &lanes) const;

private:
  void resolveBuffer(Wave &wave, LaneAddresses &lanes) const;

  const Architecture *arch;
  Space kind;
  unsigned bytes;
  i64 offset;
  unsigned scale;
  Operand vectorPart;
  /// The base address, or a buffer's descriptor.
  Operand base;
  Operand scalarOffset;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_ADDRESSING_H
