//===- Statement.cpp - The text of an instruction, being decoded ----------===//

#include "Statement.h"

#include <algorithm>
#include <charconv>
#include <numbers>

namespace kernelgen::emu {
namespace {

bool unwrap(std::string_view &text, std::string_view open,
            std::string_view close) {
  if (!text.starts_with(open) || !text.ends_with(close))
    return false;
  return consumePrefix(text, open) && consumeSuffix(text, close);
}

bool startsWithDigit(std::string_view text) {
  return !text.empty() && text[0] >= '0' && text[0] <= '9';
}

u64 inlineFloat(std::string_view text, Type type) {
  double value = 0;
  std::from_chars(text.begin(), text.end(), value);
  // The text of 1/(2 pi) is rounded; every other constant is exact.
  if (text.starts_with("0.159"))
    value = std::numbers::inv_pi / 2;
  switch (type) {
  case Type::Packed:
    unsupported("an inline float in place of packed values");
  case Type::F16:
  case Type::F16Bits:
    return narrowToF16(static_cast<float>(value));
  case Type::BF16:
    return std::bit_cast<u32>(static_cast<float>(value)) >> 16;
  case Type::F64:
  case Type::U64:
  case Type::I64:
    return std::bit_cast<u64>(value);
  default:
    return std::bit_cast<u32>(static_cast<float>(value));
  }
}

u64 parseConstant(std::string_view text, Type type) {
  if (text == "src_shared_base")
    return ldsAperture;
  if (isOneOf(text, "src_private_base src_flat_scratch_base_lo"))
    return scratchAperture;
  if (text == "src_flat_scratch_base_hi")
    return scratchAperture >> 32;
  if (unwrap(text, "lit64(", ")"))
    return parseInteger(text);
  unwrap(text, "lit(", ")");
  if (text.find('.') != std::string_view::npos)
    return inlineFloat(text, type);
  u64 value = parseInteger(text);
  bool is32BitLiteral = text.starts_with("0x") && value <= UINT32_MAX;
  if (is32BitLiteral && type == Type::I64)
    return signExtend(value, 32);
  if (is32BitLiteral && type == Type::F64)
    return value << 32;
  return value;
}

/// Reads "7" or "[4:7]".
std::optional<Operand> parseRange(std::string_view text, Operand::Kind kind,
                                  unsigned base) {
  std::string_view first = text, last = text;
  if (unwrap(text, "[", "]")) {
    first = text.substr(0, text.find(':'));
    last = text.substr(text.find(':') + 1);
  }
  if (!startsWithDigit(first))
    return std::nullopt;
  i64 start = parseInteger(first);
  return Operand{.kind = kind,
                 .index = static_cast<u16>(base + start),
                 .dwords = static_cast<u16>(parseInteger(last) - start + 1)};
}

} // namespace

std::vector<std::string_view> splitWords(std::string_view text) {
  std::vector<std::string_view> words;
  int depth = 0;
  size_t start = 0;
  for (size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || (!depth && (text[at] == ' ' || text[at] == ','))) {
      if (at > start)
        words.push_back(text.substr(start, at - start));
      start = at + 1;
    } else if (text[at] == '(' || text[at] == '[') {
      ++depth;
    } else if (text[at] == ')' || text[at] == ']') {
      --depth;
    }
  }
  return words;
}

bool isOneOf(std::string_view name, std::string_view names) {
  for (size_t at = names.find(name); at != std::string_view::npos;
       at = names.find(name, at + 1)) {
    size_t end = at + name.size();
    if ((!at || names[at - 1] == ' ') &&
        (end == names.size() || names[end] == ' '))
      return true;
  }
  return false;
}

bool consumePrefix(std::string_view &text, std::string_view prefix) {
  bool found = text.starts_with(prefix);
  text.remove_prefix(found ? prefix.size() : 0);
  return found;
}

bool consumeSuffix(std::string_view &text, std::string_view suffix) {
  bool found = text.ends_with(suffix);
  text.remove_suffix(found ? suffix.size() : 0);
  return found;
}

i64 parseInteger(std::string_view text) {
  std::string_view digits = text;
  bool negative = consumePrefix(digits, "-");
  int base = consumePrefix(digits, "0x") ? 16 : 10;
  u64 value = 0;
  auto [end, error] =
      std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end())
    unsupported("the operand `", text, '`');
  return static_cast<i64>(negative ? -value : value);
}

Statement::Statement(std::string_view text, const Context &context)
    : where(context), wholeText(text), words(splitWords(text)) {
  readMnemonic();
}

void Statement::readMnemonic() {
  mnemonic = word();
  for (std::string_view suffix : {"_dpp", "_sdwa", "_e32", "_e64"})
    consumeSuffix(mnemonic, suffix);
}

void Statement::startSecondHalf() {
  if (std::string_view next = word(); next != "::")
    unsupported("the modifier `", next, '`');
  readMnemonic();
}

std::optional<Operand> Statement::parseRegister(std::string_view text) const {
  if (text == "null" || text == "off")
    return Operand();
  if (text == "m0")
    return Operand::scalar(sgpr::m0, 1);
  for (auto [name, index] : {std::pair("vcc", sgpr::vcc), {"exec", sgpr::exec}})
    if (consumePrefix(text, name))
      return Operand::scalar(index + (text == "_hi"), text.empty() ? 2 : 1);

  Half half = Half::Both;
  if (consumeSuffix(text, ".l"))
    half = Half::Low;
  else if (consumeSuffix(text, ".h"))
    half = Half::High;
  std::optional<Operand> result;
  if (consumePrefix(text, "v"))
    result = parseRange(text, Operand::Kind::Vgpr, 0);
  else if (consumePrefix(text, "a"))
    result = parseRange(text, Operand::Kind::Vgpr, where.agprBase);
  else if (consumePrefix(text, "s"))
    result = parseRange(text, Operand::Kind::Sgpr, 0);
  else if (consumePrefix(text, "ttmp"))
    result = parseRange(text, Operand::Kind::Sgpr, sgpr::ttmp0);
  if (result)
    result->half = half;
  return result;
}

Operand Statement::parseOperand(std::string_view text, Type type) const {
  bool negate = unwrap(text, "neg(", ")") ||
                (!startsWithDigit(text.substr(1)) && consumePrefix(text, "-"));
  bool absolute = unwrap(text, "|", "|");
  bool signExtend = unwrap(text, "sext(", ")");
  std::optional<Operand> result = parseRegister(text);
  if (!result)
    result = Operand::immediate(parseConstant(text, type));
  result->negate = negate;
  result->absolute = absolute;
  result->signExtend = signExtend;
  return *result;
}

bool Statement::hasRegister() const {
  return !words.empty() && parseRegister(words.front());
}

std::string_view Statement::word() {
  if (words.empty())
    unsupported("this form of the instruction");
  std::string_view first = words.front();
  words.erase(words.begin());
  return first;
}

Operand Statement::operand(Type type, Slot slot) {
  Operand result = parseOperand(word(), type);
  result.slot = slot;
  if (result.dwords)
    uses.push_back({result});
  return result;
}

Operand Statement::scalar(Type type) {
  Operand result = operand(type, Slot::None);
  if (result.isVgpr())
    unsupported("a VGPR in place of a scalar");
  return result;
}

Operand Statement::scalarDestination() {
  Operand result = scalar();
  if (!result.isSgpr() && !result.isNone())
    unsupported("a constant in place of an SGPR");
  if (result.isSgpr())
    uses.back().isWritten = true;
  return result;
}

Operand Statement::vector(Slot slot) {
  Operand result = operand(Type::B32, slot);
  if (!result.isVgpr())
    unsupported("a scalar in place of a VGPR");
  return result;
}

Operand Statement::vectorDestination() {
  Operand result = vector(Slot::Dst);
  uses.back().isWritten = true;
  return result;
}

Operand Statement::storeData(Slot slot, Half half) {
  vector(slot);
  uses.back().operand.half = half;
  return uses.back().operand;
}

Operand Statement::loadDestination(Counter counter, Half half) {
  Operand result = storeData(Slot::Dst, half);
  uses.back().loadedBy = counter;
  uses.back().isWritten = true;
  return result;
}

Operand Statement::implicitMask(u16 index, bool isWritten) {
  uses.push_back({Operand::scalar(index, arch().waveSize / 32), {}, isWritten});
  return uses.back().operand;
}

std::optional<std::string_view> Statement::value(std::string_view name) {
  for (auto at = words.begin(); at != words.end() && *at != "::"; ++at) {
    std::string_view rest = *at;
    if (consumePrefix(rest, name) &&
        (rest.empty() || consumePrefix(rest, ":") || unwrap(rest, "(", ")"))) {
      words.erase(at);
      return rest;
    }
  }
  return std::nullopt;
}

bool Statement::flag(std::string_view name) { return value(name).has_value(); }

i64 Statement::number(std::string_view name, i64 fallback) {
  std::optional<std::string_view> text = value(name);
  return text ? parseInteger(*text) : fallback;
}

std::vector<unsigned> Statement::list(std::string_view name) {
  std::vector<unsigned> numbers;
  std::string_view text = value(name).value_or("");
  unwrap(text, "[", "]");
  for (std::string_view item : splitWords(text))
    numbers.push_back(parseInteger(item));
  return numbers;
}

void Statement::skipCachePolicy() {
  for (std::string_view name :
       {"glc", "slc", "dlc", "sc0", "sc1", "nt", "nv", "th", "scope", "scc"})
    value(name);
}

std::vector<RegisterUse> Statement::finish() {
  if (!words.empty())
    unsupported("the modifier `", words.front(), '`');
  return std::move(uses);
}

} // namespace kernelgen::emu
