//===- Statement.h - The text of an instruction, being decoded --*- C++ -*-===//
//
// We decode from assembly text because that is LLVM's only public account of an
// instruction's operands. A decoder takes each word that it understands, and
// any word left over makes the instruction unsupported, so no modifier is
// ignored.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_STATEMENT_H
#define KERNELGEN_LIB_EMULATOR_STATEMENT_H

#include "Architecture.h"
#include "Instruction.h"

#include "kernelgen/Support/Error.h"

#include <string_view>

namespace kernelgen::emu {

/// How an instruction reads an operand, which settles the bits of a constant.
/// The letters spell the signatures of vector operations.
enum class Type : char {
  B32 = 'b',
  U16 = 'u',
  I16 = 'i',
  U64 = 'q',
  I64 = 'l',
  F16 = 'h',
  /// An f16 that the operation takes as its bits.
  F16Bits = 'H',
  BF16 = 'g',
  F32 = 'f',
  F64 = 'd',
  /// Several narrow values, for which an inline float is not modelled.
  Packed = 'p',
  /// One bit a lane, in SGPRs.
  Mask = 'm',
};

template <typename... Parts>
[[noreturn]] void unsupported(const Parts &...parts) {
  badInput("the emulator does not model ", parts...);
}

/// Whether `name` is one of the space-separated `names`.
bool isOneOf(std::string_view name, std::string_view names);
std::vector<std::string_view> splitWords(std::string_view text);
bool consumePrefix(std::string_view &text, std::string_view prefix);
bool consumeSuffix(std::string_view &text, std::string_view suffix);
/// Decimal or hexadecimal, and perhaps negative.
i64 parseInteger(std::string_view text);

class Statement {
public:
  struct Context {
    const Architecture &arch;
    /// The number of the first AGPR.
    unsigned agprBase = 0;
    /// The device address of the following instruction.
    u64 nextAddress = 0;
    /// Null unless this is a branch to the start of an instruction.
    const Instruction *branchTarget = nullptr;
  };

  Statement(std::string_view text, const Context &context);

  /// The mnemonic, without the suffix that names its encoding.
  std::string_view name() const { return mnemonic; }
  std::string_view text() const { return wholeText; }
  const Context &context() const { return where; }
  const Architecture &arch() const { return where.arch; }

  /// Moves on to the second half of a dual-issue instruction.
  void startSecondHalf();

  /// Whether the next word is a register, `null` or `off`.
  bool hasRegister() const;
  /// These take the next word.
  std::string_view word();
  Operand operand(Type type, Slot slot);
  Operand scalar(Type type = Type::B32);
  Operand scalarDestination();
  Operand vector(Slot slot);
  Operand vectorDestination();
  Operand loadDestination(Counter counter, Half half = Half::Both);
  Operand storeData(Slot slot, Half half);
  /// VCC or EXEC, where the text does not name it.
  Operand implicitMask(u16 index, bool isWritten = false);

  /// These take a modifier, wherever it is: `name`, `name:value`,
  /// `name(value)`.
  bool flag(std::string_view name);
  std::optional<std::string_view> value(std::string_view name);
  i64 number(std::string_view name, i64 fallback = 0);
  /// Reads `name:[a,b,...]`; empty if it is absent.
  std::vector<unsigned> list(std::string_view name);
  /// Takes the modifiers that steer caches, which Coherence.h reads.
  void skipCachePolicy();
  void skipRest() { words.clear(); }

  /// Throws if a word is left.
  std::vector<RegisterUse> finish();

private:
  void readMnemonic();
  Operand parseOperand(std::string_view text, Type type) const;
  std::optional<Operand> parseRegister(std::string_view text) const;

  Context where;
  std::string_view wholeText, mnemonic;
  std::vector<std::string_view> words;
  std::vector<RegisterUse> uses;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_STATEMENT_H
