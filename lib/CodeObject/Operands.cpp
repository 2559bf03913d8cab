//===- Operands.cpp - The registers that an instruction touches -----------===//

#include "Operands.h"

#include "kernelgen/Support/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace kernelgen {
namespace {

using llvm::StringRef;
using Kind = ParsedInstruction::Kind;

Kind kindOf(StringRef name) {
  if (name.starts_with("ds_"))
    return Kind::Lds;
  if (!name.consume_front("v_"))
    return startsWithAny(
               name, {"buffer_", "tbuffer_", "global_", "flat_", "scratch_"})
               ? Kind::Memory
               : Kind::Scalar;
  // WMMA on f32 and f64 does not run on the matrix unit.
  if (startsWithAny(name, {"mfma", "smfmac", "swmmac"}) ||
      (name.starts_with("wmma") && !name.contains("x4_f")))
    return Kind::Matrix;
  name.consume_front("s_");
  return startsWithAny(name, {"exp_", "log_", "rcp_", "rsq_", "sqrt_", "sin_",
                              "cos_", "tanh_"})
             ? Kind::Transcendental
             : Kind::Plain;
}

std::optional<Operand> parseSpecialRegister(StringRef text) {
  if (text.starts_with("m0"))
    return m0;
  Operand pair = text.starts_with("vcc") ? vcc : exec;
  if (!text.consume_front("vcc") && !text.consume_front("exec"))
    return std::nullopt;
  pair.first += text.starts_with("_hi");
  pair.count -= text.starts_with("_");
  return pair;
}

/// Reads "v7", "-|v7.h|", "a[4:7]", "vcc" or "1.0", and ignores what follows.
Operand parseOperand(StringRef text, unsigned bank) {
  if (startsWithAny(text, {"neg(", "sext("}))
    text = text.split('(').second;
  text = text.ltrim("-|");
  if (std::optional<Operand> special = parseSpecialRegister(text))
    return *special;
  Operand operand;
  unsigned base = 0;
  if (text.consume_front("v")) {
    operand.file = Operand::Vgpr;
    base = 256 * bank;
  } else if (text.consume_front("a")) {
    operand.file = Operand::Agpr;
  } else if (text.consume_front("s")) {
    operand.file = Operand::Scalar;
  } else if (text.consume_front("ttmp")) {
    operand.file = Operand::Scalar;
    base = vcc.first + vcc.count;
  } else {
    return {.isFloat = text.substr(1).starts_with(".")};
  }
  text.consume_front("[");
  unsigned first = 0;
  if (text.consumeInteger(10, first))
    return {};
  unsigned last = first;
  if (text.consume_front(":") && text.consumeInteger(10, last))
    return {};
  operand.first = base + first;
  operand.count = last - first + 1;
  if (text.consume_front("."))
    operand.half = text.starts_with("h") ? Operand::High : Operand::Low;
  return operand;
}

/// How many of the `listed` operands, from the first, are written.
size_t countDestinations(StringRef text, StringRef name, Kind kind,
                         size_t listed) {
  switch (kind) {
  case Kind::Scalar:
    return !startsWithAny(name, {"s_cmp", "s_bitcmp"});
  case Kind::Lds:
    return name.contains("_rtn") || name.contains("permute") ||
           startsWithAny(name, {"ds_read", "ds_load", "ds_swizzle"});
  case Kind::Memory:
    // A buffer atomic's result replaces its data, which counts as read.
    if (name.contains("_atomic"))
      return !name.starts_with("buffer_") &&
             (text.contains(" glc") || text.contains(" sc0"));
    return name.contains("_load") && !text.contains("lds");
  default:
    // Only CDNA's v_cmpx lists a mask.
    if (name.starts_with("v_cmpx"))
      return listed > 2;
    return name.contains("_co_") ||
                   startsWithAny(name,
                                 {"v_div_scale", "v_mad_u64", "v_mad_i64"})
               ? 2
               : 1;
  }
}

bool accumulates(StringRef name) {
  return name.contains("mac_") ||
         (name.contains("_dot") && name.contains("c_"));
}

void addOperands(StringRef text, unsigned banks, ParsedInstruction &to) {
  auto [name, rest] = text.split(' ');
  if (rest.empty())
    return;
  llvm::SmallVector<StringRef, 8> listed;
  rest.split(listed, ", ");
  size_t destinations = countDestinations(text, name, to.kind, listed.size());
  bool swaps = to.isValu() && name.contains("swap");
  for (auto [index, word] : llvm::enumerate(listed)) {
    bool isWritten = index < destinations;
    size_t field = isWritten ? 3 : index - destinations;
    Operand operand =
        parseOperand(word, isWritten || field < 3 ? banks >> 2 * field & 3 : 0);
    if (isWritten || swaps)
      to.writes.push_back(operand);
    if (!isWritten || swaps)
      to.reads.push_back(operand);
  }
  if (to.isValu() && accumulates(name))
    to.reads.push_back(to.writes.back());
  if (name.starts_with("v_cmpx"))
    to.writes.push_back(exec);
}

} // namespace

bool overlap(llvm::ArrayRef<Operand> some, llvm::ArrayRef<Operand> others) {
  return llvm::any_of(some, [&](Operand a) {
    return llvm::any_of(others, [&](Operand b) { return a.overlaps(b); });
  });
}

ParsedInstruction::ParsedInstruction(StringRef text, unsigned vgprBanks)
    : text(text), name(text.split(' ').first), kind(kindOf(name)) {
  if (!name.starts_with("v_dual_")) {
    addOperands(text, vgprBanks, *this);
    return;
  }
  for (StringRef half : llvm::split(text, " :: "))
    addOperands(half, vgprBanks, *this);
}

llvm::ArrayRef<Operand> ParsedInstruction::sources(size_t first,
                                                   size_t count) const {
  return llvm::ArrayRef(reads)
      .drop_front(std::min(first, reads.size()))
      .take_front(count);
}

std::string ParsedInstruction::modifier(StringRef key) const {
  StringRef value = text.split((key + ":").str()).second.split(' ').first;
  std::string digits;
  llvm::copy_if(value, std::back_inserter(digits), llvm::isDigit);
  return digits;
}

unsigned ParsedInstruction::immediate() const {
  unsigned value = 0;
  return text.split(' ').second.getAsInteger(0, value) ? 0 : value;
}

} // namespace kernelgen
