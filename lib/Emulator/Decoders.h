//===- Decoders.h - One decoder for each kind of instruction ----*- C++ -*-===//
//
// A decoder turns a statement into the action that executes it. If it does not
// know the mnemonic, it takes no word and returns an empty action.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_DECODERS_H
#define KERNELGEN_LIB_EMULATOR_DECODERS_H

#include "Statement.h"
#include "Wave.h"

namespace kernelgen::emu {

Action decodeControl(Statement &statement);
Action decodeScalarAlu(Statement &statement);
Action decodeVectorAlu(Statement &statement);
Action decodeConversion(Statement &statement);
Action decodeCrossLane(Statement &statement);
Action decodeMatrix(Statement &statement);
Action decodeScalarLoad(Statement &statement);
Action decodeGlobalAccess(Statement &statement);
Action decodeLdsInstruction(Statement &statement);
Action decodeTensorTransfer(Statement &statement);

/// Sets the MODE register; throws on a mode that is not modelled.
void setMode(Wave &wave, u32 mode);

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_DECODERS_H
