//===- Conversions.cpp - Conversions to and from small floats -------------===//
//
// The mnemonics follow one pattern: v_cvt[_SCALING][_pkN]_TO_FROM.
//
//===----------------------------------------------------------------------===//

#include "Decoders.h"
#include "SmallFloat.h"

#include <cmath>

namespace kernelgen::emu {
namespace {

struct Element {
  Type type = Type::B32;
  /// Overrides `type`.
  const SmallFloat *small = nullptr;

  static std::optional<Element> parse(std::string_view name,
                                      const Architecture &arch) {
    for (auto [spelling, type] : {std::pair("f32", Type::F32),
                                  {"f16", Type::F16},
                                  {"bf16", Type::BF16}})
      if (name == spelling)
        return Element{type};
    if (const SmallFloat *small = SmallFloat::named(name, arch))
      return Element{.small = small};
    return std::nullopt;
  }

  unsigned bits() const {
    return small ? small->bits() : type == Type::F32 ? 32 : 16;
  }

  float decode(u32 code) const {
    if (small)
      return small->values()[code];
    return type == Type::F32   ? asFloat(code)
           : type == Type::F16 ? widenF16(code)
                               : widenBf16(code);
  }

  u32 encode(double value, bool saturates) const {
    if (small)
      return small->encode(value, saturates);
    auto single = static_cast<float>(value);
    if (type == Type::F16)
      return narrowToF16(saturates ? limitToF16(single) : single);
    return type == Type::F32 ? canonicalBits(single) : narrowToBf16(single);
  }
};

/// Where each lane finds the E8M0 byte of its scale.
struct Scale {
  Operand operand = Operand::immediate(127 << 23);
  /// Every lane reads from the 16 that start here; otherwise, from itself.
  std::optional<unsigned> firstLane;
  /// For the lower and the upper row of 16 lanes.
  std::array<unsigned, 2> firstBit = {23, 23};

  float of(Wave &wave, unsigned lane) const {
    u32 word =
        operand.isVgpr()
            ? wave.vgpr(operand)[firstLane ? *firstLane + lane % 16 : lane]
            : wave.read(operand);
    return e8m0(bitField(word, firstBit[lane / 16 % 2], 8));
  }
};

/// Tables 36 and 37 of the CDNA5 manual.
Scale takeSharedScale(Statement &statement, unsigned elementBits) {
  Scale scale{statement.operand(Type::B32, Slot::Src1)};
  unsigned choice = statement.number("scale_sel");
  if (choice > 7)
    unsupported("blocks of 16 with this scale_sel");
  scale.firstLane = choice % 2 * 16;
  unsigned byte = choice & 2, step = 1;
  if (elementBits == 8) {
    byte += choice / 4;
    step = 0;
  } else if (choice & 4) {
    byte /= 2;
    step = 2;
  }
  scale.firstBit = {8 * byte, 8 * (byte + step)};
  return scale;
}

struct Conversion {
  Element to, from;
  unsigned count = 1;
  Operand destination;
  /// A pair of f32 values comes in two operands; anything else, in one.
  std::vector<Operand> sources;
  Scale scale;
  bool isScaled = false;
  /// Operands narrower than a register start at these elements of it.
  unsigned firstTo = 0, firstFrom = 0;

  float read(Wave &wave, unsigned index, unsigned lane) const {
    const Operand &source = sources[sources.size() > 1 ? index : 0];
    index = sources.size() > 1 ? 0 : firstFrom + index;
    float value = from.decode(
        source.isVgpr()
            ? packedElement(wave.vgpr(source) + lane, wave.lanes, index,
                            from.bits())
            : bitField(wave.read(source), index * from.bits(), from.bits()));
    value = source.absolute ? std::abs(value) : value;
    return source.negate ? -value : value;
  }

  void operator()(Wave &wave) const {
    unsigned bits = to.bits(), dwords = ((firstTo + count) * bits + 31) / 32;
    u32 kept = ~(lowBits(count * bits) << firstTo * bits);
    u32 *registers = wave.vgpr(destination);
    forEachLane(wave.exec(), [&](unsigned lane) {
      double factor = scale.of(wave, lane);
      if (to.small)
        factor = 1 / factor;
      std::array<u32, 33> words;
      std::fill_n(words.begin(), dwords, 0);
      words[0] = registers[lane] & kept;
      for (unsigned i = 0; i < count; ++i) {
        double value = read(wave, i, lane) * factor;
        bool keepsInfinity = isScaled && to.bits() == 8 && std::isinf(value);
        u64 code = to.encode(value, wave.limitsOverflow() && !keepsInfinity);
        unsigned at = (firstTo + i) * bits;
        words[at / 32] |= code << at % 32;
        if (at % 32 + bits > 32)
          words[at / 32 + 1] |= code >> (32 - at % 32);
      }
      for (unsigned dword = 0; dword < dwords; ++dword)
        registers[dword * wave.lanes + lane] = words[dword];
    });
  }
};

/// Each family has its own way to name a part of a register.
void selectParts(Statement &statement, Conversion &conversion) {
  std::vector<unsigned> bits = statement.list("op_sel");
  bool writesHigh = conversion.destination.half == Half::High ||
                    (bits.size() > conversion.sources.size() && bits.back());
  bits.resize(4);
  unsigned count = conversion.count;
  unsigned toBits = count * conversion.to.bits();
  unsigned fromBits = count * conversion.from.bits();
  if (toBits == 8)
    conversion.firstTo = count * (2 * bits[3] + bits[2]);
  else if (toBits == 16)
    conversion.firstTo = count * writesHigh;

  unsigned part = 0;
  if (std::optional<std::string_view> field = statement.value("src0_sel"))
    part = *field == "DWORD" ? 0 : parseInteger(field->substr(5));
  else if (fromBits == 8 && conversion.isScaled)
    part = 2 * bits[1] + bits[0];
  else if (fromBits == 8)
    part = statement.number("byte_sel");
  else if (fromBits == 16)
    part = bits[0] || conversion.sources[0].half == Half::High;
  if (part && (part + 1) * fromBits > 32)
    unsupported("this choice of the source's bytes");
  conversion.firstFrom = count * part;
}

} // namespace

Action decodeConversion(Statement &statement) {
  std::string_view name = statement.name();
  if (!consumePrefix(name, "v_cvt_"))
    return {};
  bool sharesScale = consumePrefix(name, "scale_");
  Conversion conversion{.isScaled =
                            sharesScale || consumePrefix(name, "scalef32_")};
  for (auto [prefix, count] :
       {std::pair("pk_", 2), {"pk8_", 8}, {"pk16_", 16}, {"pk32_", 32}})
    if (consumePrefix(name, prefix))
      conversion.count = count;
  size_t gap = name.find('_');
  auto to = Element::parse(name.substr(0, gap), statement.arch());
  auto from = Element::parse(name.substr(gap + 1), statement.arch());
  if (!to || !from || !(to->small || from->small))
    return {};
  conversion.to = *to;
  conversion.from = *from;

  conversion.destination = statement.vectorDestination();
  bool takesTwo = conversion.count == 2 && from->type == Type::F32;
  for (unsigned slot = 0; slot <= unsigned{takesTwo}; ++slot)
    conversion.sources.push_back(statement.operand(
        from->type == Type::F32 ? Type::F32 : Type::Packed, Slot(slot)));
  if (sharesScale)
    conversion.scale = takeSharedScale(statement, from->bits());
  else if (conversion.isScaled)
    conversion.scale.operand =
        statement.operand(Type::F32, Slot(conversion.sources.size()));
  selectParts(statement, conversion);
  return conversion;
}

} // namespace kernelgen::emu
