//===- Operands.h - The registers that an instruction touches ---*- C++ -*-===//

#ifndef KERNELGEN_LIB_CODEOBJECT_OPERANDS_H
#define KERNELGEN_LIB_CODEOBJECT_OPERANDS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

namespace kernelgen {

/// A run of registers of one file, or a constant.
struct Operand {
  enum File : uint8_t { None, Vgpr, Agpr, Scalar };
  enum Half : uint8_t { Whole, Low, High };

  File file = None;
  Half half = Whole;
  /// An inline constant such as 1.0.
  bool isFloat = false;
  uint16_t first = 0, count = 0;

  bool isVector() const { return file == Vgpr || file == Agpr; }
  bool overlaps(Operand other) const {
    return file == other.file && first < other.first + other.count &&
           other.first < first + count;
  }
  bool operator==(const Operand &) const = default;
};

constexpr Operand vcc{.file = Operand::Scalar, .first = 106, .count = 2};
constexpr Operand m0{.file = Operand::Scalar, .first = 124, .count = 1};
constexpr Operand exec{.file = Operand::Scalar, .first = 126, .count = 2};

bool overlap(llvm::ArrayRef<Operand> some, llvm::ArrayRef<Operand> others);

struct ParsedInstruction {
  /// The last three issue on the VALU.
  enum Kind : uint8_t { Scalar, Lds, Memory, Plain, Transcendental, Matrix };

  /// `vgprBanks` is the operand of the latest s_set_vgpr_msb. It is applied as
  /// VALU instructions apply it.
  explicit ParsedInstruction(llvm::StringRef text, unsigned vgprBanks = 0);

  bool isValu() const { return kind >= Plain; }
  /// `count` of the sources, from `first`; fewer if the instruction has fewer.
  llvm::ArrayRef<Operand> sources(size_t first, size_t count = 1) const;
  /// The digits of a modifier such as "op_sel:[0,1,0]" or "cbsz:4", in order.
  /// Empty if it has its default value.
  std::string modifier(llvm::StringRef key) const;
  /// The only operand of an instruction such as s_nop; else 0.
  unsigned immediate() const;

  llvm::StringRef text, name;
  Kind kind;
  /// As the text lists them, followed by those that it implies. A pair has
  /// those of both its halves.
  llvm::SmallVector<Operand, 2> writes;
  llvm::SmallVector<Operand, 5> reads;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_CODEOBJECT_OPERANDS_H
