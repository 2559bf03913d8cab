//===- ScalarAlu.cpp - Scalar integer instructions ------------------------===//
//
// Scalar float instructions share the vector ALU's table.
//
//===----------------------------------------------------------------------===//

#include "Decoders.h"

#include <unordered_map>

namespace kernelgen::emu {
namespace {

/// How an instruction's operands reach its function, and where the result goes.
enum Form : uint8_t {
  /// D = f(S0[, S1]).
  Plain,
  /// Likewise, and SCC = D != 0.
  TestsResult,
  /// SCC = f(S0, S1).
  Compares,
  /// D = f(D, S0).
  Updates,
  /// D = EXEC; EXEC = f(S0, EXEC); SCC = EXEC != 0.
  SavesExec,
};

/// The function of an operation takes one or two integers. One that reads or
/// writes SCC takes it as a third parameter.
template <typename R, typename A>
u64 apply(R (*function)(A), u64 a, u64, bool &) {
  return function(static_cast<A>(a));
}
template <typename R, typename A, typename B>
u64 apply(R (*function)(A, B), u64 a, u64 b, bool &) {
  return function(static_cast<A>(a), static_cast<B>(b));
}
template <typename R, typename A, typename B>
u64 apply(R (*function)(A, B, bool &), u64 a, u64 b, bool &scc) {
  return function(static_cast<A>(a), static_cast<B>(b), scc);
}

template <typename R, typename... Parameters>
constexpr bool isBinary(R (*)(Parameters...)) {
  return sizeof...(Parameters) > 1;
}

struct Operation {
  Form form;
  bool takesTwo;
  u64 (*function)(u64, u64, bool &);
};

class Table {
public:
  /// A name that ends in `_b` stands for both its `_b32` and `_b64` forms.
  template <auto Function>
  void add(std::string_view names, Form form = Plain) {
    Operation operation{form, isBinary(+Function), [](u64 a, u64 b, bool &scc) {
                          return apply(+Function, a, b, scc);
                        }};
    for (std::string_view name : splitWords(names)) {
      if (!name.ends_with("_b")) {
        operations.emplace(strCat("s_", name), operation);
        continue;
      }
      operations.emplace(strCat("s_", name, 32), operation);
      operations.emplace(strCat("s_", name, 64), operation);
    }
  }

  const Operation *find(std::string_view name) const {
    auto found = operations.find(std::string(name));
    return found == operations.end() ? nullptr : &found->second;
  }

private:
  std::unordered_map<std::string, Operation> operations;
};

/// Keeps the low half of `wide`, and sets `carry` if any of the rest is set.
u32 withCarry(u64 wide, bool &carry) {
  carry = wide >> 32;
  return wide;
}

u32 withOverflow(i64 wide, bool &overflow) {
  overflow = wide != static_cast<i32>(wide);
  return wide;
}

template <unsigned Shift>
u32 shiftAndAdd(u32 a, u32 b, bool &carry) {
  return withCarry((u64{a} << Shift) + b, carry);
}

template <typename T, typename Prefer>
T choose(T a, T b, bool &choseFirst) {
  choseFirst = Prefer()(a, b);
  return choseFirst ? a : b;
}

template <typename T>
T extractField(T value, u32 field) {
  unsigned width = std::min<u64>(bitField(field, 16, 7), 64);
  u64 shifted = value >> (field % (8 * sizeof(T)));
  return std::is_signed_v<T> ? signExtend(shifted, width)
                             : shifted & lowBits(width);
}

// clang-format off
void addArithmetic(Table &t) {
  t.add<[](u32 a, u32 b, bool &c) { return withCarry(u64{a} + b, c); }>("add_u32 add_co_u32");
  t.add<[](u32 a, u32 b, bool &c) { return withCarry(u64{a} - b, c); }>("sub_u32 sub_co_u32");
  t.add<[](u32 a, u32 b, bool &c) { return withCarry(u64{a} + b + c, c); }>("addc_u32 add_co_ci_u32");
  t.add<[](u32 a, u32 b, bool &c) { return withCarry(u64{a} - b - c, c); }>("subb_u32 sub_co_ci_u32");
  constexpr auto addSigned = [](i32 a, i32 b, bool &o) { return withOverflow(i64{a} + b, o); };
  t.add<addSigned>("add_i32 add_co_i32");
  t.add<addSigned>("addk_i32 addk_co_i32", Updates);
  t.add<[](i32 a, i32 b, bool &o) { return withOverflow(i64{a} - b, o); }>("sub_i32 sub_co_i32");
  t.add<[](u64 a, u64 b) { return a + b; }>("add_nc_u64");
  t.add<[](u64 a, u64 b) { return a - b; }>("sub_nc_u64");
  constexpr auto multiply = [](u64 a, u64 b) { return a * b; };
  t.add<multiply>("mul_i32 mul_u64");
  t.add<multiply>("mulk_i32", Updates);
  t.add<[](u32 a, u32 b) { return u64{a} * b >> 32; }>("mul_hi_u32");
  t.add<[](i32 a, i32 b) { return i64{a} * b >> 32; }>("mul_hi_i32");
  t.add<shiftAndAdd<1>>("lshl1_add_u32");
  t.add<shiftAndAdd<2>>("lshl2_add_u32");
  t.add<shiftAndAdd<3>>("lshl3_add_u32");
  t.add<shiftAndAdd<4>>("lshl4_add_u32");
  t.add<choose<i32, std::less<>>>("min_i32");
  t.add<choose<u32, std::less<>>>("min_u32");
  t.add<choose<i32, std::greater_equal<>>>("max_i32");
  t.add<choose<u32, std::greater_equal<>>>("max_u32");
  t.add<[](i32 a) { return std::abs(i64{a}); }>("abs_i32", TestsResult);
  t.add<[](u32 a, u32 b) { return std::abs(signExtend(a - b, 32)); }>("absdiff_i32", TestsResult);
}

template <auto Function>
void addLogic(Table &t, std::string_view names) {
  for (std::string_view name : splitWords(names)) {
    t.add<Function>(strCat(name, "_b"), TestsResult);
    t.add<Function>(strCat(name, "_saveexec_b"), SavesExec);
  }
}

void addBitwise(Table &t) {
  addLogic<[](u64 a, u64 b) { return a & b; }>(t, "and");
  addLogic<[](u64 a, u64 b) { return a | b; }>(t, "or");
  addLogic<[](u64 a, u64 b) { return a ^ b; }>(t, "xor");
  addLogic<[](u64 a, u64 b) { return ~(a & b); }>(t, "nand");
  addLogic<[](u64 a, u64 b) { return ~(a | b); }>(t, "nor");
  addLogic<[](u64 a, u64 b) { return ~(a ^ b); }>(t, "xnor");
  addLogic<[](u64 a, u64 b) { return a & ~b; }>(t, "andn2 and_not1");
  addLogic<[](u64 a, u64 b) { return a | ~b; }>(t, "orn2 or_not1");
  addLogic<[](u64 a, u64 b) { return ~a & b; }>(t, "andn1 and_not0");
  addLogic<[](u64 a, u64 b) { return ~a | b; }>(t, "orn1 or_not0");
  t.add<[](u64 a) { return ~a; }>("not_b", TestsResult);
  t.add<[](u32 a, u32 b) { return a << b % 32; }>("lshl_b32", TestsResult);
  t.add<[](u64 a, u32 b) { return a << b % 64; }>("lshl_b64", TestsResult);
  t.add<[](u32 a, u32 b) { return a >> b % 32; }>("lshr_b32", TestsResult);
  t.add<[](u64 a, u32 b) { return a >> b % 64; }>("lshr_b64", TestsResult);
  t.add<[](i32 a, u32 b) { return a >> b % 32; }>("ashr_i32", TestsResult);
  t.add<[](i64 a, u32 b) { return a >> b % 64; }>("ashr_i64", TestsResult);
  t.add<extractField<u32>>("bfe_u32", TestsResult);
  t.add<extractField<i32>>("bfe_i32", TestsResult);
  t.add<extractField<u64>>("bfe_u64", TestsResult);
  t.add<extractField<i64>>("bfe_i64", TestsResult);
  t.add<[](u32 a, u32 b) { return lowBits(a % 32) << b % 32; }>("bfm_b32");
  t.add<[](u32 a, u32 b) { return lowBits(a % 64) << b % 64; }>("bfm_b64");
  t.add<[](u32 d, u32 a) { return d & ~(1U << a % 32); }>("bitset0_b32", Updates);
  t.add<[](u32 d, u32 a) { return d | 1U << a % 32; }>("bitset1_b32", Updates);
  t.add<[](u64 d, u32 a) { return d & ~(u64{1} << a % 64); }>("bitset0_b64", Updates);
  t.add<[](u64 d, u32 a) { return d | u64{1} << a % 64; }>("bitset1_b64", Updates);
  t.add<reverseBits>("brev_b32");
  t.add<[](u64 a) { return u64{reverseBits(a)} << 32 | reverseBits(a >> 32); }>("brev_b64");
  t.add<[](u32 a) { return std::popcount(a); }>("bcnt1_i32_b32", TestsResult);
  t.add<[](u64 a) { return std::popcount(a); }>("bcnt1_i32_b64", TestsResult);
  t.add<[](u32 a) { return std::popcount(~a); }>("bcnt0_i32_b32", TestsResult);
  t.add<[](u64 a) { return std::popcount(~a); }>("bcnt0_i32_b64", TestsResult);
  t.add<trailingZeros<u32>>("ff1_i32_b32 ctz_i32_b32");
  t.add<trailingZeros<u64>>("ff1_i32_b64 ctz_i32_b64");
  t.add<leadingZeros<u32>>("flbit_i32_b32 clz_i32_u32");
  t.add<leadingZeros<u64>>("flbit_i32_b64 clz_i32_u64");
  t.add<leadingSignBits>("flbit_i32 cls_i32");
}

void addMoves(Table &t) {
  t.add<[](u64 a) { return a; }>("mov_b movk_i32");
  t.add<[](u64 a, u64 b, bool &scc) { return scc ? a : b; }>("cselect_b");
  t.add<[](u64 d, u64 a, bool &scc) { return scc ? a : d; }>("cmov_b cmovk_i32", Updates);
  t.add<[](u32 a) { return signExtend(a, 8); }>("sext_i32_i8");
  t.add<[](u32 a) { return signExtend(a, 16); }>("sext_i32_i16");
  t.add<[](u32 a, u32 b) { return (a & 0xFFFF) | b << 16; }>("pack_ll_b32_b16");
  t.add<[](u32 a, u32 b) { return (a & 0xFFFF) | (b & 0xFFFF0000); }>("pack_lh_b32_b16");
  t.add<[](u32 a, u32 b) { return a >> 16 | b << 16; }>("pack_hl_b32_b16");
  t.add<[](u32 a, u32 b) { return a >> 16 | (b & 0xFFFF0000); }>("pack_hh_b32_b16");
}

template <typename T>
void addComparisons(Table &t, std::string_view type) {
  auto names = [&](std::string_view test) { return strCat("cmp_", test, type, " cmpk_", test, type); };
  t.add<[](T a, T b) { return a == b; }>(names("eq_"), Compares);
  t.add<[](T a, T b) { return a != b; }>(names("lg_"), Compares);
  t.add<[](T a, T b) { return a < b; }>(names("lt_"), Compares);
  t.add<[](T a, T b) { return a <= b; }>(names("le_"), Compares);
  t.add<[](T a, T b) { return a > b; }>(names("gt_"), Compares);
  t.add<[](T a, T b) { return a >= b; }>(names("ge_"), Compares);
}

void addBitTests(Table &t) {
  t.add<[](u32 a, u32 b) { return !bitField(a, b % 32, 1); }>("bitcmp0_b32", Compares);
  t.add<[](u32 a, u32 b) { return bitField(a, b % 32, 1); }>("bitcmp1_b32", Compares);
  t.add<[](u64 a, u32 b) { return !bitField(a, b % 64, 1); }>("bitcmp0_b64", Compares);
  t.add<[](u64 a, u32 b) { return bitField(a, b % 64, 1); }>("bitcmp1_b64", Compares);
}
// clang-format on

Table buildTable() {
  Table table;
  addArithmetic(table);
  addBitwise(table);
  addMoves(table);
  addComparisons<i32>(table, "i32");
  addComparisons<u32>(table, "u32");
  addComparisons<u64>(table, "u64");
  addBitTests(table);
  return table;
}

Operand takeSource(Statement &statement) {
  std::string_view name = statement.name();
  Type type = Type::B32;
  if (name.ends_with("64"))
    type = name.ends_with("i64") ? Type::I64 : Type::U64;
  Operand source = statement.scalar(type);
  // The text shows the 16-bit constant of a SOPK instruction unextended.
  bool isSopk = name.substr(0, name.find('_', 2)).ends_with('k');
  if (isSopk && name.ends_with("i32"))
    source.constant = signExtend(source.constant, 16);
  return source;
}

} // namespace

Action decodeScalarAlu(Statement &statement) {
  static const Table table = buildTable();
  const Operation *operation = table.find(statement.name());
  if (!operation)
    return {};
  auto *function = operation->function;
  Form form = operation->form;

  Operand to = form == Compares ? Operand() : statement.scalarDestination();
  Operand a = form == Updates ? to : takeSource(statement);
  if (form == SavesExec)
    return [=, exec = statement.implicitMask(sgpr::exec, /*isWritten=*/true)](
               Wave &wave) {
      u64 before = wave.read(exec);
      wave.write(exec, function(wave.read(a), before, wave.scc));
      wave.write(to, before);
      wave.scc = wave.read(exec);
    };

  Operand b = operation->takesTwo ? takeSource(statement) : Operand();
  unsigned bits = statement.name().ends_with("64") ? 64 : 32;
  u64 tested = form == TestsResult || form == Compares ? lowBits(bits) : 0;
  return [=](Wave &wave) {
    u64 result = function(wave.read(a), wave.read(b), wave.scc);
    wave.write(to, result);
    if (tested)
      wave.scc = result & tested;
  };
}

} // namespace kernelgen::emu
