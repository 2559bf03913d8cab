//===- VectorInteger.cpp - Vector integer operations ----------------------===//

#include "VectorTable.h"

#include "kernelgen/Support/Error.h"

#include <algorithm>
#include <limits>

namespace kernelgen::emu {
namespace {

Flagged<u32> withCarry(u64 wide) {
  return {static_cast<u32>(wide), (wide >> 32) != 0};
}

template <typename T>
u32 saturate(i64 value) {
  return std::clamp<i64>(value, std::numeric_limits<T>::min(),
                         std::numeric_limits<T>::max());
}

/// Narrow types arrive extended to `Wide`.
template <typename T, typename Wide>
u32 addSaturating(Wide a, Wide b) {
  return saturate<T>(i64{a} + b);
}
template <typename T, typename Wide>
u32 subtractSaturating(Wide a, Wide b) {
  return saturate<T>(i64{a} - b);
}

u64 multiplyU24(u32 a, u32 b) { return u64{a & 0xFFFFFF} * (b & 0xFFFFFF); }
i64 multiplyI24(u32 a, u32 b) { return signExtend(a, 24) * signExtend(b, 24); }

Flagged<u64> multiplyAddU64(u32 a, u32 b, u64 c) {
  u64 sum = u64{a} * b + c;
  return {sum, sum < c};
}

/// The flag is bit 64 of the exact sum, which is its sign.
Flagged<u64> multiplyAddI64(i32 a, i32 b, i64 c) {
  i64 sum = 0;
  bool overflows = __builtin_add_overflow(i64{a} * b, c, &sum);
  return {static_cast<u64>(sum), (sum < 0) != overflows};
}

[[gnu::always_inline]] inline u32 permuteBytes(u32 high, u32 low,
                                               u32 selectors) {
  u32 result = 0;
#pragma GCC unroll 4
  for (unsigned at = 0; at < 32; at += 8) {
    u32 selector = selectors >> at & 0xFF;
    u32 copied = (selector & 4 ? high : low) >> selector % 4 * 8;
    u32 sign = -((selector & 2 ? high : low) >> (selector & 1 ? 31 : 15) & 1);
    u32 constant = selector == 12 ? 0 : 0xFF;
    u32 byte = selector < 8 ? copied : selector < 12 ? sign : constant;
    result |= (byte & 0xFF) << at;
  }
  return result;
}

u32 lookUpBits(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
#pragma GCC unroll 8
  for (unsigned row = 0; row < 8; ++row)
    result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) &
              (row & 1 ? c : ~c);
  return result;
}

u32 select(u32 a, u32 b, bool takeB) { return takeB ? b : a; }

// clang-format off
void addSums(VectorTable &t) {
  constexpr auto add = [](u32 a, u32 b) { return a + b; };
  constexpr auto subtract = [](u32 a, u32 b) { return a - b; };
  constexpr auto subtractFrom = [](u32 a, u32 b) { return b - a; };
  t.add<add>("add_u32 add_i32 add_nc_u32 add_nc_i32", "b:bb");
  t.add<add>("add_u16 add_i16 add_nc_u16 add_nc_i16", "u:uu");
  t.add<subtract>("sub_u32 sub_i32 sub_nc_u32 sub_nc_i32", "b:bb");
  t.add<subtract>("sub_u16 sub_i16 sub_nc_u16 sub_nc_i16", "u:uu");
  t.add<subtractFrom>("subrev_u32 subrev_nc_u32", "b:bb");
  t.add<subtractFrom>("subrev_u16", "u:uu");
  t.add<[](u64 a, u64 b) { return a + b; }>("add_nc_u64", "q:qq");
  t.add<[](u64 a, u64 b) { return a - b; }>("sub_nc_u64", "q:qq");

  t.add<addSaturating<u32, u32>>("add_u32.clamp add_nc_u32.clamp", "b:bb");
  t.add<addSaturating<i32, i32>>("add_i32.clamp add_nc_i32.clamp", "b:bb");
  t.add<addSaturating<u16, u32>>("add_u16.clamp add_nc_u16.clamp", "u:uu");
  t.add<addSaturating<i16, i32>>("add_i16.clamp add_nc_i16.clamp", "i:ii");
  t.add<subtractSaturating<u32, u32>>("sub_u32.clamp sub_nc_u32.clamp", "b:bb");
  t.add<[](u32 a, u32 b) { return subtractSaturating<u32>(b, a); }>("subrev_u32.clamp subrev_nc_u32.clamp", "b:bb");
  t.add<[](u32 a, u32 b) { return subtractSaturating<u16>(b, a); }>("subrev_u16.clamp", "u:uu");
  t.add<subtractSaturating<i32, i32>>("sub_i32.clamp sub_nc_i32.clamp", "b:bb");
  t.add<subtractSaturating<u16, u32>>("sub_u16.clamp sub_nc_u16.clamp", "u:uu");
  t.add<subtractSaturating<i16, i32>>("sub_i16.clamp sub_nc_i16.clamp", "i:ii");

  t.add<[](u32 a, u32 b) { return withCarry(u64{a} + b); }>("add_co_u32", "bm:bb");
  t.add<[](u32 a, u32 b) { return withCarry(u64{a} - b); }>("sub_co_u32", "bm:bb");
  t.add<[](u32 a, u32 b) { return withCarry(u64{b} - a); }>("subrev_co_u32", "bm:bb");
  t.add<[](u32 a, u32 b, bool c) { return withCarry(u64{a} + b + c); }>("addc_co_u32 add_co_ci_u32", "bm:bbm");
  t.add<[](u32 a, u32 b, bool c) { return withCarry(u64{a} - b - c); }>("subb_co_u32 sub_co_ci_u32", "bm:bbm");
  t.add<[](u32 a, u32 b, bool c) { return withCarry(u64{b} - a - c); }>("subbrev_co_u32 subrev_co_ci_u32", "bm:bbm");

  t.add<[](u32 a, u32 b, u32 c) { return a + b + c; }>("add3_u32", "b:bbb");
  t.add<[](u32 a, u32 b, u32 c) { return (a ^ b) + c; }>("xad_u32", "b:bbb");
  t.add<[](u32 a, u32 b, u32 c) { return (a + b) << c % 32; }>("add_lshl_u32", "b:bbb");
  t.add<[](u32 a, u32 b, u32 c) { return (a << b % 32) + c; }>("lshl_add_u32", "b:bbb");
  t.add<[](u64 a, u32 b, u64 c) { return (a << (b % 8 > 4 ? 0 : b % 8)) + c; }>("lshl_add_u64", "q:qbq");
  t.add<[](u32 a, u32 b, u32 c) { return (a > b ? a - b : b - a) + c; }>("sad_u32", "b:bbb");
}

void addProducts(VectorTable &t) {
  constexpr auto multiply = [](u32 a, u32 b) { return a * b; };
  constexpr auto multiplyAdd = [](u32 a, u32 b, u32 c) { return a * b + c; };
  t.add<multiply>("mul_lo_u32", "b:bb");
  t.add<multiply>("mul_lo_u16", "u:uu");
  t.add<multiplyAdd>("mad_u32", "b:bbb");
  t.add<multiplyAdd>("mad_u16 mad_i16 mad_legacy_u16", "u:uuu");
  t.add<multiplyAdd>("mad_u32_u16", "b:uub");
  t.add<multiplyAdd>("mad_i32_i16", "b:iib");
  t.add<[](u64 a, u64 b) { return a * b; }>("mul_u64", "q:qq");
  t.add<[](u32 a, u32 b) -> u32 { return u64{a} * b >> 32; }>("mul_hi_u32", "b:bb");
  t.add<[](i32 a, i32 b) -> u32 { return i64{a} * b >> 32; }>("mul_hi_i32", "b:bb");
  t.add<[](u32 a, u32 b) -> u32 { return multiplyU24(a, b); }>("mul_u32_u24", "b:bb");
  t.add<[](u32 a, u32 b) -> u32 { return multiplyI24(a, b); }>("mul_i32_i24", "b:bb");
  t.add<[](u32 a, u32 b) -> u32 { return multiplyU24(a, b) >> 32; }>("mul_hi_u32_u24", "b:bb");
  t.add<[](u32 a, u32 b) -> u32 { return multiplyI24(a, b) >> 32; }>("mul_hi_i32_i24", "b:bb");
  t.add<[](u32 a, u32 b, u32 c) -> u32 { return multiplyU24(a, b) + c; }>("mad_u32_u24", "b:bbb");
  t.add<[](u32 a, u32 b, u32 c) -> u32 { return multiplyI24(a, b) + c; }>("mad_i32_i24", "b:bbb");
  t.add<multiplyAddU64>("mad_u64_u32 mad_co_u64_u32", "qm:bbq");
  t.add<multiplyAddI64>("mad_i64_i32 mad_co_i64_i32", "lm:bbl");
  t.add<multiplyAddU64>("mad_nc_u64_u32", "q:bbq");
  t.add<multiplyAddI64>("mad_nc_i64_i32", "l:bbl");
}

void addLogic(VectorTable &t) {
  auto addBothWidths = [&](std::string_view name, LaneLoop loop) {
    t.add(strCat(name, "_b32"), "b:bb", loop);
    t.add(strCat(name, "_b16"), "u:uu", loop);
  };
  addBothWidths("and", laneLoop<[](u32 a, u32 b) { return a & b; }>());
  addBothWidths("or", laneLoop<[](u32 a, u32 b) { return a | b; }>());
  addBothWidths("xor", laneLoop<[](u32 a, u32 b) { return a ^ b; }>());
  addBothWidths("xnor", laneLoop<[](u32 a, u32 b) { return ~(a ^ b); }>());
  constexpr auto invert = [](u32 a) { return ~a; };
  t.add<invert>("not_b32", "b:b");
  t.add<invert>("not_b16", "u:u");
  t.add<[](u32 a, u32 b, u32 c) { return (a & b) | c; }>("and_or_b32", "b:bbb");
  t.add<[](u32 a, u32 b, u32 c) { return a | b | c; }>("or3_b32", "b:bbb");
  t.add<[](u32 a, u32 b, u32 c) { return a ^ b ^ c; }>("xor3_b32", "b:bbb");
  t.add<[](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); }>("bfi_b32", "b:bbb");
  t.add<lookUpBits>("bitop3_b32", "b:bbbT");
  t.add<lookUpBits>("bitop3_b16", "u:uuuT");
  t.add<lookUpBits>("bitop2_b32", "b:bbZT");
}

void addShifts(VectorTable &t) {
  t.add<[](u32 n, u32 a) { return a << n % 16; }>("lshlrev_b16", "u:uu");
  t.add<[](u32 n, u32 a) { return a >> n % 16; }>("lshrrev_b16", "u:uu");
  t.add<[](u32 n, i32 a) { return a >> n % 16; }>("ashrrev_i16", "i:ui");
  t.add<[](u32 n, u32 a) { return a << n % 32; }>("lshlrev_b32", "b:bb");
  t.add<[](u32 n, u32 a) { return a >> n % 32; }>("lshrrev_b32", "b:bb");
  t.add<[](u32 n, i32 a) { return a >> n % 32; }>("ashrrev_i32", "b:bb");
  t.add<[](u32 n, u64 a) { return a << n % 64; }>("lshlrev_b64", "q:bq");
  t.add<[](u32 n, u64 a) { return a >> n % 64; }>("lshrrev_b64", "q:bq");
  t.add<[](u32 n, i64 a) { return a >> n % 64; }>("ashrrev_i64", "l:bl");
  t.add<[](u32 a, u32 n, u32 c) { return a << n % 32 | c; }>("lshl_or_b32", "b:bbb");
  t.add<[](u32 a, u32 b, u32 n) -> u32 { return (u64{a} << 32 | b) >> n % 32; }>("alignbit_b32", "b:bbu");
  t.add<[](u32 a, u32 b, u32 n) -> u32 { return (u64{a} << 32 | b) >> n % 4 * 8; }>("alignbyte_b32", "b:bbu");
  t.add<[](u32 a, u32 at, u32 n) { return a >> at % 32 & ((1U << n % 32) - 1); }>("bfe_u32", "b:bbb");
  t.add<[](i32 a, u32 at, u32 n) -> u32 { return signExtend(a >> at % 32, n % 32); }>("bfe_i32", "b:bbb");
  t.add<[](u32 n, u32 at) { return ((1U << n % 32) - 1) << at % 32; }>("bfm_b32", "b:bb");
  t.add<permuteBytes>("perm_b32", "b:bbb");
  t.add<reverseBits>("bfrev_b32", "b:b");
}

void addCounts(VectorTable &t) {
  t.add<leadingZeros<u32>>("ffbh_u32 clz_i32_u32", "b:b");
  t.add<trailingZeros<u32>>("ffbl_b32 ctz_i32_b32", "b:b");
  t.add<leadingSignBits>("ffbh_i32 cls_i32", "b:b");
  t.add<[](u32 a, u32 b) { return std::popcount(a) + b; }>("bcnt_u32_b32", "b:bb");
  t.add<[](u32 a, u32 b, u32 lane) { return std::popcount(a & lowBits(lane)) + b; }>("mbcnt_lo_u32_b32", "b:bbN");
  t.add<[](u32 a, u32 b, u32 lane) { return std::popcount(a & lowBits(lane) >> 32) + b; }>("mbcnt_hi_u32_b32", "b:bbN");
}

void addMoves(VectorTable &t) {
  constexpr auto move = [](u32 a) { return a; };
  t.add<move>("mov_b32 accvgpr_read_b32 accvgpr_write_b32 accvgpr_mov_b32", "b:b");
  t.add<move>("mov_b16", "u:u");
  t.add<move>("cvt_u32_u16", "b:u");
  t.add<move>("cvt_i32_i16", "b:i");
  t.add<[](u64 a) { return a; }>("mov_b64", "q:q");
  t.add<select>("cndmask_b32", "b:bbm");
  t.add<select>("cndmask_b16", "u:uum");
  t.add<[](i32 a, i32 b, u32 n) { return (saturate<int8_t>(a >> n % 32) & 0xFF) | saturate<int8_t>(b >> n % 32) << 8; }>("ashr_pk_i8_i32", "u:bbb");
  t.add<[](i32 a, i32 b, u32 n) { return saturate<uint8_t>(a >> n % 32) | saturate<uint8_t>(b >> n % 32) << 8; }>("ashr_pk_u8_i32", "u:bbb");
  t.add<[](u32 a, u32 width, u32 lane) { return ((a & (width - 1) & 63) + (lane & -width)) << 2; }>("permlane_idx_gen_b32", "b:bbN");
  t.add<[](u32 a, u32 b) { return saturate<u16>(a) | saturate<u16>(b) << 16; }>("cvt_pk_u16_u32", "b:bb");
  t.add<[](i32 a, i32 b) { return (saturate<i16>(a) & 0xFFFF) | saturate<i16>(b) << 16; }>("cvt_pk_i16_i32", "b:bb");
}

/// Everything that depends on order, for one type. `c` is its letter.
template <typename T>
void addOrdering(VectorTable &t, std::string_view type, char c) {
  auto add = [&](std::string_view name, char result, unsigned sources, LaneLoop loop) {
    t.add(strCat(name, '_', type), strCat(result, ':', std::string(sources, c)), loop);
  };
  add("cmp_eq", 'm', 2, laneLoop<[](T a, T b) { return a == b; }>());
  add("cmp_ne", 'm', 2, laneLoop<[](T a, T b) { return a != b; }>());
  add("cmp_lt", 'm', 2, laneLoop<[](T a, T b) { return a < b; }>());
  add("cmp_le", 'm', 2, laneLoop<[](T a, T b) { return a <= b; }>());
  add("cmp_gt", 'm', 2, laneLoop<[](T a, T b) { return a > b; }>());
  add("cmp_ge", 'm', 2, laneLoop<[](T a, T b) { return a >= b; }>());
  using std::max, std::min;
  add("min", c, 2, laneLoop<[](T a, T b) { return min(a, b); }>());
  add("max", c, 2, laneLoop<[](T a, T b) { return max(a, b); }>());
  if constexpr (sizeof(T) == 4) {
    add("min3", c, 3, laneLoop<[](T a, T b, T z) { return min(min(a, b), z); }>());
    add("max3", c, 3, laneLoop<[](T a, T b, T z) { return max(max(a, b), z); }>());
    add("minmax", c, 3, laneLoop<[](T a, T b, T z) { return max(min(a, b), z); }>());
    add("maxmin", c, 3, laneLoop<[](T a, T b, T z) { return min(max(a, b), z); }>());
    add("med3", c, 3, laneLoop<[](T a, T b, T z) { return max(min(a, b), min(max(a, b), z)); }>());
  }
}

template <typename T>
void addBoundedSums(VectorTable &t, std::string_view type) {
  t.add<[](T a, T b, T c) { return std::min<T>(addSaturating<T>(a, b), c); }>(strCat("add_min_", type), "b:bbb");
  t.add<[](T a, T b, T c) { return std::max<T>(addSaturating<T>(a, b), c); }>(strCat("add_max_", type), "b:bbb");
}
// clang-format on

} // namespace

void addIntegerOperations(VectorTable &table) {
  addSums(table);
  addProducts(table);
  addLogic(table);
  addShifts(table);
  addCounts(table);
  addMoves(table);
  addOrdering<u32>(table, "u16", 'u');
  addOrdering<i32>(table, "i16", 'i');
  addOrdering<u32>(table, "u32", 'b');
  addOrdering<i32>(table, "i32", 'b');
  addOrdering<u64>(table, "u64", 'q');
  addOrdering<i64>(table, "i64", 'l');
  addBoundedSums<u32>(table, "u32");
  addBoundedSums<i32>(table, "i32");
}

} // namespace kernelgen::emu
