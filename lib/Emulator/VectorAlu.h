//===- VectorAlu.h - Executes vector ALU instructions -----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_VECTORALU_H
#define KERNELGEN_LIB_EMULATOR_VECTORALU_H

#include "Statement.h"
#include "VectorTable.h"
#include "Wave.h"

namespace kernelgen::emu {

constexpr bool is16Bit(Type type) {
  return type == Type::U16 || type == Type::I16 || type == Type::F16 ||
         type == Type::F16Bits || type == Type::BF16;
}
constexpr bool is64Bit(Type type) {
  return type == Type::U64 || type == Type::I64 || type == Type::F64;
}

/// The bits of a register that an operand stands for.
struct Field {
  uint8_t first = 0;
  uint8_t count = 32;
};

struct VectorSource {
  Operand operand;
  Type type = Type::B32;
  Field field;
  /// Stands for each lane's own number; `operand` is unused.
  bool isLaneNumber = false;
};

struct VectorDestination {
  /// What becomes of the bits outside the field.
  enum class Rest : uint8_t { Cleared, SignExtended, Kept };

  /// An SGPR takes the result of lane 0, whatever EXEC holds.
  Operand operand;
  Type type = Type::B32;
  Field field;
  Rest rest = Rest::Cleared;
  float scale = 1;
  bool clamp = false;
};

/// Data-parallel primitives: the first source comes from another lane.
struct Dpp {
  PerLane<uint8_t> sourceLane{};
  /// Leaves out the lanes whose source would lie outside their row or wave.
  u64 hasSource = ~u64{0};
  u64 writableLanes = ~u64{0};
  /// A lane with no valid source reads zero, instead of being left unwritten.
  bool readsZero = false;
  bool readsInactiveLanes = false;
};

std::optional<Dpp> decodeDpp(Statement &statement);

/// An instruction is one step, or two if it is packed or dual.
struct VectorStep {
  LaneLoop loop = nullptr;
  /// If set, takes the place of `loop` under MODE.FP16_OVFL.
  LaneLoop limitingLoop = nullptr;
  std::vector<VectorSource> sources;
  std::optional<Dpp> dpp;
  VectorDestination destination;
  /// Where the operation's flags go.
  Operand mask;
  bool setsExec = false;
  bool setsScc = false;
};

Action executeSteps(const Architecture &arch, std::vector<VectorStep> steps);

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_VECTORALU_H
