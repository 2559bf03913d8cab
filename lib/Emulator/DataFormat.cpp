//===- DataFormat.cpp - What memory instructions move ---------------------===//

#include "DataFormat.h"

namespace kernelgen::emu {
namespace {

template <typename T>
struct Named {
  std::string_view names;
  T value;
};

template <typename T, size_t N>
std::optional<T> lookUp(const Named<T> (&table)[N], std::string_view name) {
  for (const Named<T> &entry : table)
    if (isOneOf(name, entry.names))
      return entry.value;
  return std::nullopt;
}

constexpr Named<DataFormat> formats[] = {
    {"b8 u8 byte ubyte", {1}},
    {"i8 sbyte", {1, true}},
    {"b16 u16 short ushort", {2}},
    {"i16 sshort", {2, true}},
    {"b32 dword", {4}},
    {"b64 dwordx2", {8}},
    {"b96 dwordx3", {12}},
    {"b128 dwordx4", {16}},
    {"b256 dwordx8", {32}},
    {"b512 dwordx16", {64}},
    {"d16_u8 u8_d16 ubyte_d16", {1, false, Half::Low}},
    {"d16_i8 i8_d16 sbyte_d16", {1, true, Half::Low}},
    {"d16_b16 u16_d16 short_d16", {2, false, Half::Low}},
    {"d16_hi_u8 d16_hi_b8 u8_d16_hi b8_d16_hi ubyte_d16_hi byte_d16_hi",
     {1, false, Half::High}},
    {"d16_hi_i8 i8_d16_hi sbyte_d16_hi", {1, true, Half::High}},
    {"d16_hi_b16 u16_d16_hi b16_d16_hi short_d16_hi", {2, false, Half::High}},
};

template <typename T, auto Function>
u64 combineAs(u64 old, u64 data, u64) {
  using Bits = std::conditional_t<sizeof(T) == 8, u64, u32>;
  T result = Function(std::bit_cast<T>(static_cast<Bits>(old)),
                      std::bit_cast<T>(static_cast<Bits>(data)));
  if constexpr (std::is_same_v<T, float>)
    return canonicalBits(result);
  else
    return std::bit_cast<Bits>(result);
}

template <typename T, auto Function>
constexpr AtomicOperation atomic{sizeof(T), combineAs<T, Function>};

template <float (*Widen)(u32), u32 (*Narrow)(float)>
u32 addPairs(u32 a, u32 b) {
  return Narrow(Widen(a) + Widen(b)) | Narrow(Widen(a >> 16) + Widen(b >> 16))
                                           << 16;
}

u64 compareAndSwap(u64 old, u64 data, u64 expected) {
  return old == expected ? data : old;
}

constexpr auto add = [](auto a, auto b) { return a + b; };
constexpr auto subtract = [](auto a, auto b) { return a - b; };
constexpr auto smaller = [](auto a, auto b) { return std::min(a, b); };
constexpr auto larger = [](auto a, auto b) { return std::max(a, b); };
constexpr auto bitAnd = [](auto a, auto b) { return a & b; };
constexpr auto bitOr = [](auto a, auto b) { return a | b; };
constexpr auto bitXor = [](auto a, auto b) { return a ^ b; };
constexpr auto replace = [](auto, auto b) { return b; };
constexpr auto increment = [](auto a, auto b) { return a >= b ? 0 : a + 1; };
constexpr auto decrement = [](auto a, auto b) {
  return !a || a > b ? b : a - 1;
};

constexpr Named<AtomicOperation> atomics[] = {
    {"add add_u32", atomic<u32, add>},
    {"add_x2 add_u64", atomic<u64, add>},
    {"sub sub_u32", atomic<u32, subtract>},
    {"sub_x2 sub_u64", atomic<u64, subtract>},
    {"smin min_i32", atomic<i32, smaller>},
    {"smin_x2 min_i64", atomic<i64, smaller>},
    {"umin min_u32", atomic<u32, smaller>},
    {"umin_x2 min_u64", atomic<u64, smaller>},
    {"smax max_i32", atomic<i32, larger>},
    {"smax_x2 max_i64", atomic<i64, larger>},
    {"umax max_u32", atomic<u32, larger>},
    {"umax_x2 max_u64", atomic<u64, larger>},
    {"and and_b32", atomic<u32, bitAnd>},
    {"and_x2 and_b64", atomic<u64, bitAnd>},
    {"or or_b32", atomic<u32, bitOr>},
    {"or_x2 or_b64", atomic<u64, bitOr>},
    {"xor xor_b32", atomic<u32, bitXor>},
    {"xor_x2 xor_b64", atomic<u64, bitXor>},
    {"inc inc_u32", atomic<u32, increment>},
    {"inc_x2 inc_u64", atomic<u64, increment>},
    {"dec dec_u32", atomic<u32, decrement>},
    {"dec_x2 dec_u64", atomic<u64, decrement>},
    {"swap swap_b32 wrxchg_b32 storexchg_b32", atomic<u32, replace>},
    {"swap_x2 swap_b64 wrxchg_b64 storexchg_b64", atomic<u64, replace>},
    {"cmpswap cmpswap_b32 cmpst_b32 cmpstore_b32", {4, compareAndSwap, true}},
    {"cmpswap_x2 cmpswap_b64 cmpst_b64 cmpstore_b64",
     {8, compareAndSwap, true}},
    {"add_f32", atomic<float, add>},
    {"add_f64", atomic<double, add>},
    {"min_f32 min_num_f32", atomic<float, minimumNumber<float>>},
    {"max_f32 max_num_f32", atomic<float, maximumNumber<float>>},
    {"min_f64 min_num_f64", atomic<double, minimumNumber<double>>},
    {"max_f64 max_num_f64", atomic<double, maximumNumber<double>>},
    {"pk_add_f16", atomic<u32, addPairs<widenF16, narrowToF16>>},
    {"pk_add_bf16", atomic<u32, addPairs<widenBf16, narrowToBf16>>},
};

} // namespace

std::optional<DataFormat> DataFormat::parse(std::string_view suffix) {
  return lookUp(formats, suffix);
}

std::optional<AtomicOperation> AtomicOperation::parse(std::string_view name) {
  return lookUp(atomics, name);
}

u64 AtomicOperation::readLane(Wave &wave, const Operand &from, unsigned lane,
                              unsigned first) const {
  u64 high = bytes == 8 ? wave.vgpr(from, first + 1)[lane] : 0;
  return high << 32 | wave.vgpr(from, first)[lane];
}

void AtomicOperation::writeLane(Wave &wave, const Operand &to, unsigned lane,
                                u64 value) const {
  for (unsigned dword = 0; dword < bytes / 4; ++dword)
    wave.vgpr(to, dword)[lane] = value >> 32 * dword;
}

void AtomicOperation::checkAlignment(u64 address) const {
  if (address % bytes)
    failCheck("its address ", Hex{address}, " is not aligned to the ", bytes,
              " bytes of the atomic operation");
}

} // namespace kernelgen::emu
