//===- VectorFloat.cpp - Vector float operations --------------------------===//
//
// f16 and bf16 arithmetic is done in f32, which has enough bits that rounding
// twice changes no sum or product. Hardware approximates transcendentals to one
// unit in the last place; here they are rounded from f64.
//
//===----------------------------------------------------------------------===//

#include "VectorTable.h"

#include "Statement.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace kernelgen::emu {
namespace {

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

template <typename T>
T fusedMultiplyAdd(T a, T b, T c) {
  return std::fma(a, b, c);
}

/// Rounds to odd, so that narrowing the result to 16 bits rounds only once.
float fmaForNarrowing(float a, float b, float c) {
  double product = double{a} * b, sum = product + c;
  double part = sum - product;
  double error = (product - (sum - part)) + (c - part);
  auto rounded = static_cast<float>(sum);
  double lost = (sum - rounded) + error;
  u32 bits = std::bit_cast<u32>(rounded);
  if (!std::isfinite(rounded) || lost == 0 || bits & 1)
    return rounded;
  return asFloat((lost < 0) == std::signbit(rounded) ? bits + 1 : bits - 1);
}

float flush(float value) {
  return asFloat(flushSubnormal(std::bit_cast<u32>(value)));
}

/// Transcendentals flush f32 subnormals, in and out, whatever the mode says.
template <auto Function>
float transcendental(float x) {
  return flush(static_cast<float>(Function(flush(x))));
}

/// Good to 37 bits where the result is an f32; unlike exp2, it vectorises.
[[gnu::always_inline]] inline double powerOfTwo(double x) {
  x = x < -200 ? -200 : x;
  x = x > 200 ? 200 : x;
  // Adding this leaves the nearest integer in the low bits.
  double shifted = x + 0x1.8p52;
  double t = (x - (shifted - 0x1.8p52)) * std::numbers::ln2;
  double coefficient = 1.0 / 362880, sum = coefficient;
#pragma GCC unroll 9
  for (int n = 9; n > 0; --n)
    sum = std::fma(sum, t, n == 1 ? 1 : coefficient *= n);
  return sum *
         std::bit_cast<double>((std::bit_cast<u64>(shifted) + 1023) << 52);
}

/// Truncates and saturates; a NaN gives zero.
template <typename Integer, typename Float>
auto toInteger(Float x) {
  using Limits = std::numeric_limits<Integer>;
  using Result = std::conditional_t<Limits::is_signed, i32, u32>;
  return static_cast<Result>(
      std::isnan(x) ? 0 : std::clamp<double>(x, Limits::min(), Limits::max()));
}

u32 truncateToF16(float x) {
  u32 nearest = narrowToF16(x);
  return nearest - (std::abs(widenF16(nearest)) > std::abs(x));
}

/// The bits of `classes` are signalling NaN, quiet NaN, and then -inf, -normal,
/// -subnormal, -0 and their mirror images.
template <typename Bits, unsigned ExponentBits, unsigned FractionBits>
bool isInClass(Bits bits, u32 classes) {
  u64 fraction = bitField(bits, 0, FractionBits);
  u64 exponent = bitField(bits, FractionBits, ExponentBits);
  bool isSpecial = exponent == lowBits(ExponentBits);
  if (isSpecial && fraction)
    return bitField(classes, fraction >> (FractionBits - 1), 1);
  unsigned rank = exponent ? 2 + isSpecial : fraction != 0;
  bool negative = bitField(bits, FractionBits + ExponentBits, 1);
  return bitField(classes, negative ? 5 - rank : 6 + rank, 1);
}

int exponentOf(float x) { return bitField(std::bit_cast<u32>(x), 23, 8); }
int exponentOf(double x) { return bitField(std::bit_cast<u64>(x), 52, 11); }

template <typename T>
struct Division {
  using Limits = std::numeric_limits<T>;
  static constexpr bool isSingle = sizeof(T) == 4;
  using Wider = std::conditional_t<isSingle, double, long double>;
  static constexpr T up = isSingle ? 0x1p64 : 0x1p128, down = 1 / up;

  /// The manuals' pseudocode for this and for `fmas` does not add up to a
  /// division: it scales a huge denominator up, and undoes 2^64 with 2^32.
  /// These two follow the manuals' prose, and a test holds them to IEEE.
  static Flagged<T> scale(T x, T denominator, T numerator) {
    if (numerator == 0 || denominator == 0)
      return {nan, false};
    auto scaleIf = [&](bool wanted, T factor) {
      return wanted ? x * factor : x;
    };
    bool tinyReciprocal = std::abs(denominator) > 1 / Limits::min();
    bool tinyQuotient =
        std::abs(numerator) < Wider{Limits::min()} * std::abs(denominator);
    if (exponentOf(numerator) - exponentOf(denominator) >=
        (isSingle ? 96 : 768))
      return {scaleIf(x == denominator, up), true};
    if (exponentOf(denominator) == 0)
      return {x * up, false};
    if (tinyReciprocal)
      return {scaleIf(!tinyQuotient || x == denominator, down), tinyQuotient};
    if (tinyQuotient)
      return {scaleIf(x == numerator, up), true};
    return {scaleIf(exponentOf(numerator) <= (isSingle ? 23 : 53), up), false};
  }

  static T fmas(T a, T b, T c, bool rescale) {
    if (!rescale)
      return std::fma(a, b, c);
    if (std::abs(c) >= 2)
      return std::fma(a, b, c) * up;
    return static_cast<T>((Wider{a} * b + c) * down);
  }

  static T fixup(T quotient, T denominator, T numerator) {
    T exact = numerator / denominator;
    bool isOrdinary = std::isfinite(exact) && exact != 0;
    return isOrdinary ? std::copysign(quotient, exact) : exact;
  }
};

/// 53 bits of 2/pi, with which to reduce the argument of a sine.
double segmentOfTwoOverPi(double x, u32 segment) {
  static constexpr u64 fraction[] = {
      0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041,
      0xFE5163ABDEBBC561, 0xB7246E3A424DD2E0, 0x06492EEA09D1921C,
      0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41,
      0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
      0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D,
      0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08,
      0x56033046FC7B6BAB};
  int shift = int(segment % 32) * 53 + std::max(exponentOf(x) - 1077, 0);
  u64 bits = 0;
  for (int at = shift; at < shift + 53; ++at)
    bits =
        bits << 1 | (at < 1201 && bitField(fraction[at / 64], 63 - at % 64, 1));
  return std::ldexp(static_cast<double>(bits),
                    (exponentOf(x) >= 1968 ? 128 : 0) - 53 - shift);
}

float median(float a, float b, float c) {
  if (std::isnan(a) || std::isnan(b) || std::isnan(c))
    return minimumNumber(minimumNumber(a, b), c);
  return maximumNumber(minimumNumber(a, b),
                       minimumNumber(maximumNumber(a, b), c));
}

template <typename T>
T minimum(T a, T b) {
  return std::isunordered(a, b) ? nan : minimumNumber(a, b);
}
template <typename T>
T maximum(T a, T b) {
  return -minimum(-a, -b);
}

template <auto First, auto Second>
float chain(float a, float b, float c) {
  return Second(First(a, b), c);
}

template <typename T>
T mantissaOf(T x) {
  int exponent = 0;
  return std::frexp(x, &exponent);
}

template <typename T>
i32 frexpExponent(T x) {
  return std::isfinite(x) && x != 0 ? std::ilogb(x) + 1 : 0;
}

/// Adds operations for one float type, for which `x` stands in a signature.
struct Family {
  VectorTable &table;
  std::string_view type;
  char letter;

  void add(std::string_view names, std::string signature, LaneLoop loop) const {
    std::ranges::replace(signature, 'x', letter);
    for (std::string_view name : splitWords(names))
      table.add(strCat(name, '_', type), signature, loop);
  }

  template <auto Function>
  void add(std::string_view names, const std::string &signature) const {
    add(names, signature, laneLoop<Function>());
  }
};

// clang-format off
template <typename T>
void addArithmetic(const Family &t, LaneLoop fma) {
  t.add<[](T a, T b) { return a + b; }>("add", "x:xx");
  t.add<[](T a, T b) { return a - b; }>("sub", "x:xx");
  t.add<[](T a, T b) { return b - a; }>("subrev", "x:xx");
  t.add<[](T a, T b) { return a * b; }>("mul", "x:xx");
  t.add("fma fmamk fmaak", "x:xxx", fma);
  t.add("fmac", "x:xxD", fma);
  t.add<minimumNumber<T>>("min min_num", "x:xx");
  t.add<maximumNumber<T>>("max max_num", "x:xx");
  t.add<minimum<T>>("minimum", "x:xx");
  t.add<maximum<T>>("maximum", "x:xx");
  t.add<[](T a) { return std::floor(a); }>("floor", "x:x");
  t.add<[](T a) { return std::ceil(a); }>("ceil", "x:x");
  t.add<[](T a) { return std::trunc(a); }>("trunc", "x:x");
  t.add<[](T a) { return std::nearbyint(a); }>("rndne", "x:x");
  t.add<[](T a, i32 n) { return std::ldexp(a, n); }>("ldexp", t.letter == 'h' ? "x:xi" : "x:xb");
  t.add<mantissaOf<T>>("frexp_mant", "x:x");
  t.add<frexpExponent<T>>("frexp_exp_i32", "b:x");
  t.add<frexpExponent<T>>("frexp_exp_i16", "i:x");
}

template <typename T>
void addComparisons(const Family &t) {
  t.add<[](T a, T b) { return a == b; }>("cmp_eq", "m:xx");
  t.add<[](T a, T b) { return a != b; }>("cmp_neq", "m:xx");
  t.add<[](T a, T b) { return a < b; }>("cmp_lt", "m:xx");
  t.add<[](T a, T b) { return a <= b; }>("cmp_le", "m:xx");
  t.add<[](T a, T b) { return a > b; }>("cmp_gt", "m:xx");
  t.add<[](T a, T b) { return a >= b; }>("cmp_ge", "m:xx");
  t.add<[](T a, T b) { return !(a < b); }>("cmp_nlt", "m:xx");
  t.add<[](T a, T b) { return !(a <= b); }>("cmp_nle", "m:xx");
  t.add<[](T a, T b) { return !(a > b); }>("cmp_ngt", "m:xx");
  t.add<[](T a, T b) { return !(a >= b); }>("cmp_nge", "m:xx");
  t.add<[](T a, T b) { return std::islessgreater(a, b); }>("cmp_lg", "m:xx");
  t.add<[](T a, T b) { return !std::islessgreater(a, b); }>("cmp_nlg", "m:xx");
  t.add<[](T a, T b) { return !std::isunordered(a, b); }>("cmp_o", "m:xx");
  t.add<[](T a, T b) { return std::isunordered(a, b); }>("cmp_u", "m:xx");
}

void addThreeWayChoices(const Family &t) {
  constexpr auto minNum = minimumNumber<float>, maxNum = maximumNumber<float>;
  constexpr auto min = minimum<float>, max = maximum<float>;
  t.add<chain<minNum, minNum>>("min3 min3_num", "x:xxx");
  t.add<chain<maxNum, maxNum>>("max3 max3_num", "x:xxx");
  t.add<chain<minNum, maxNum>>("minmax minmax_num", "x:xxx");
  t.add<chain<maxNum, minNum>>("maxmin maxmin_num", "x:xxx");
  t.add<chain<min, min>>("minimum3", "x:xxx");
  t.add<chain<max, max>>("maximum3", "x:xxx");
  t.add<chain<min, max>>("minimummaximum", "x:xxx");
  t.add<chain<max, min>>("maximumminimum", "x:xxx");
  t.add<median>("med3 med3_num", "x:xxx");
}

void addTranscendentals(const Family &t) {
  constexpr double turn = 2 * std::numbers::pi;
  t.add<transcendental<powerOfTwo>>("exp", "x:x");
  t.add<transcendental<[](double x) { return std::log2(x); }>>("log", "x:x");
  t.add<transcendental<[](double x) { return 1 / x; }>>("rcp rcp_iflag", "x:x");
  t.add<transcendental<[](double x) { return std::sqrt(x); }>>("sqrt", "x:x");
  t.add<transcendental<[](double x) { return 1 / std::sqrt(x); }>>("rsq", "x:x");
  t.add<[](float x) -> float { return std::tanh(double{x}); }>("tanh", "x:x");
  t.add<[](float x) -> float { return std::sin(turn * std::remainder(x, 1.0)); }>("sin", "x:x");
  t.add<[](float x) -> float { return std::cos(turn * std::remainder(x, 1.0)); }>("cos", "x:x");
}

void addConversions(VectorTable &t) {
  constexpr auto same = [](float a) { return a; };
  constexpr auto fromSigned = [](i32 a) { return static_cast<float>(a); };
  t.add<same>("cvt_f32_f16", "f:h");
  t.add<same>("cvt_f32_bf16", "f:g");
  t.add<same>("cvt_f16_f32", "h:f");
  t.add<[](u32 a) { return widenF16(a >> 16); }>("cvt_hi_f32_f16", "f:b");
  t.add<[](float a) { return double{a}; }>("cvt_f64_f32", "d:f");
  t.add<[](double a) { return static_cast<float>(a); }>("cvt_f32_f64", "f:d");
  t.add<fromSigned>("cvt_f32_i32", "f:b");
  t.add<fromSigned>("cvt_f16_i16", "h:i");
  t.add<fromSigned>("cvt_f16_u16", "h:u");
  t.add<[](u32 a) { return static_cast<float>(a); }>("cvt_f32_u32", "f:b");
  t.add<[](i32 a) { return static_cast<double>(a); }>("cvt_f64_i32", "d:b");
  t.add<[](u32 a) { return static_cast<double>(a); }>("cvt_f64_u32", "d:b");
  t.add<[](u32 a) { return static_cast<float>(a & 0xFF); }>("cvt_f32_ubyte0", "f:b");
  t.add<[](u32 a) { return static_cast<float>(a >> 8 & 0xFF); }>("cvt_f32_ubyte1", "f:b");
  t.add<[](u32 a) { return static_cast<float>(a >> 16 & 0xFF); }>("cvt_f32_ubyte2", "f:b");
  t.add<[](u32 a) { return static_cast<float>(a >> 24); }>("cvt_f32_ubyte3", "f:b");
  t.add<toInteger<i32, float>>("cvt_i32_f32", "b:f");
  t.add<toInteger<u32, float>>("cvt_u32_f32", "b:f");
  t.add<toInteger<i16, float>>("cvt_i16_f16", "i:h");
  t.add<toInteger<u16, float>>("cvt_u16_f16", "u:h");
  t.add<toInteger<i32, double>>("cvt_i32_f64", "b:d");
  t.add<toInteger<u32, double>>("cvt_u32_f64", "b:d");
  t.add<[](float a) { return toInteger<i32>(std::floor(a)); }>("cvt_flr_i32_f32 cvt_floor_i32_f32", "b:f");

  constexpr auto packF16 = [](float a, float b) { return narrowToF16(a) | narrowToF16(b) << 16; };
  t.add<packF16>("cvt_pk_f16_f32", "b:ff");
  t.add<[](float a, float b) { return narrowToF16(limitToF16(a)) | narrowToF16(limitToF16(b)) << 16; }>("cvt_pk_f16_f32.ovfl", "b:ff");
  t.add<[](float a, u32 at, u32 c) { return (c & ~(0xFFU << at % 4 * 8)) | toInteger<uint8_t>(std::nearbyint(a)) << at % 4 * 8; }>("cvt_pk_u8_f32", "b:fbb");
  t.add<[](float a, float b) { return narrowToBf16(a) | narrowToBf16(b) << 16; }>("cvt_pk_bf16_f32", "b:ff");
  t.add<[](float a, float b) { return truncateToF16(a) | truncateToF16(b) << 16; }>("cvt_pkrtz_f16_f32 cvt_pk_rtz_f16_f32", "b:ff");
  t.add<[](u32 a, u32 b) { return a | b << 16; }>("pack_b32_f16", "b:HH");
}

void addParticulars(VectorTable &t) {
  t.add<Division<float>::scale>("div_scale_f32", "fm:fff");
  t.add<Division<double>::scale>("div_scale_f64", "dm:ddd");
  t.add<Division<float>::fmas>("div_fmas_f32", "f:fffV");
  t.add<Division<double>::fmas>("div_fmas_f64", "d:dddV");
  t.add<Division<float>::fixup>("div_fixup_f16", "h:hhh");
  t.add<Division<float>::fixup>("div_fixup_f32", "f:fff");
  t.add<Division<double>::fixup>("div_fixup_f64", "d:ddd");
  t.add<[](double a) { return 1 / a; }>("rcp_f64", "d:d");
  t.add<[](double a) { return std::sqrt(a); }>("sqrt_f64", "d:d");
  t.add<[](double a) { return 1 / std::sqrt(a); }>("rsq_f64", "d:d");
  t.add<segmentOfTwoOverPi>("trig_preop_f64", "d:db");
  t.add<[](double a) { return std::min(a - std::floor(a), 1 - 0x1p-53); }>("fract_f64", "d:d");
  t.add<[](float a) { return std::min(a - std::floor(a), 1 - 0x1p-11F); }>("fract_f16", "h:h");
  t.add<[](float a, float b, float c) { return flush(flush(flush(a) * flush(b)) + flush(c)); }>("mad_f32 madmk_f32 madak_f32", "f:fff");
  t.add<[](float a, float b, float c) { return flush(flush(flush(a) * flush(b)) + flush(c)); }>("mac_f32", "f:ffD");
  t.add<[](float a) { return std::min(a - std::floor(a), 0x1.fffffep-1F); }>("fract_f32", "f:f");
  t.add<[](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }>("mul_legacy_f32 mul_dx9_zero_f32", "f:ff");
  t.add<isInClass<u32, 5, 10>>("cmp_class_f16", "m:Hu");
  t.add<isInClass<u32, 8, 23>>("cmp_class_f32", "m:bb");
  t.add<isInClass<u64, 11, 52>>("cmp_class_f64", "m:qb");
  LaneLoop fmaLoop = laneLoop<fusedMultiplyAdd<float>>();
  // The decoder narrows the sources of these as op_sel_hi says.
  t.add("fma_mix_f32 fma_mix_f32_bf16", "f:fff", fmaLoop);
  t.add("fma_mixlo_f16 fma_mixhi_f16", "h:fff", fmaLoop);
  t.add("fma_mixlo_bf16 fma_mixhi_bf16", "g:fff", fmaLoop);
}
// clang-format on

} // namespace

void addFloatOperations(VectorTable &table) {
  for (Family family : {Family{table, "f32", 'f'}, Family{table, "f16", 'h'},
                        Family{table, "bf16", 'g'}}) {
    addArithmetic<float>(family, family.letter == 'f'
                                     ? laneLoop<fusedMultiplyAdd<float>>()
                                     : laneLoop<fmaForNarrowing>());
    addComparisons<float>(family);
    addThreeWayChoices(family);
    addTranscendentals(family);
  }
  Family doubles{table, "f64", 'd'};
  addArithmetic<double>(doubles, laneLoop<fusedMultiplyAdd<double>>());
  addComparisons<double>(doubles);
  addConversions(table);
  addParticulars(table);
}

} // namespace kernelgen::emu
