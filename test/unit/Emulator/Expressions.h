//===- Expressions.h - Compiled for the host and for GPUs -------*- C++ -*-===//
//
// The host's result for each expression is the right answer for the emulator.
// This file includes nothing, since there is no C++ library for the GPU.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TEST_UNIT_EMULATOR_EXPRESSIONS_H
#define KERNELGEN_TEST_UNIT_EMULATOR_EXPRESSIONS_H

namespace expressions {

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;
using f16 = _Float16;
template <typename T>
using Pair = T __attribute__((ext_vector_type(2)));

template <typename To, typename From>
To as(From value) {
  return __builtin_bit_cast(To, value);
}

/// A result's bits, with one pattern for every NaN.
inline u64 bits(float x) { return x != x ? 1 : as<u32>(x); }
inline u64 bits(double x) { return x != x ? 1 : as<u64>(x); }
inline u64 bits(f16 x) { return x != x ? 1 : as<u16>(x); }
template <typename T>
u64 bits(T x) {
  if constexpr (requires { x[0]; })
    return bits(T(x)[0]) << 32 ^ bits(T(x)[1]);
  else
    return static_cast<u64>(x);
}

/// The host's run-time library may lack this conversion.
inline u16 toBf16(float x) {
#ifdef __AMDGPU__
  return as<u16>(static_cast<__bf16>(x));
#else
  return (as<u32>(x) + 0x7FFF + (as<u32>(x) >> 16 & 1)) >> 16;
#endif
}

/// Calls `record(text, bits)` for each expression.
template <typename Record>
[[gnu::always_inline]] inline void evaluate(u32 a, u32 b, u32 c,
                                            Record record) {
  i32 sa = a, sb = b, sc = c;
  u64 p = u64{a} << 32 | b, q = u64{c} << 32 | a;
  i64 sp = p, sq = q;
  u16 ha = a, hb = b >> 16;
  i16 sha = ha, shb = hb;
  float x = as<float>(a), y = as<float>(b), z = as<float>(c);
  double dx = as<double>(p), dy = as<double>(q);
  f16 hx = as<f16>(ha), hy = as<f16>(hb);
  auto px = as<Pair<f16>>(a), py = as<Pair<f16>>(b);
  auto pa = as<Pair<u16>>(a), pb = as<Pair<u16>>(b);
  Pair<float> fx = {x, y}, fy = {z, x};
  // A signalling NaN makes minimum and maximum differ from host to host.
  float qx = x != x ? __builtin_nanf("") : x;

#define E(...) record(#__VA_ARGS__, bits(__VA_ARGS__));
  // clang-format off
  E(a + b) E(a - b) E(a * b) E(a + b + c) E(a * b + c) E(1000 - a) E(a + 0x1234) E(a * 0xFFFF8123)
  E(a / (b | 1)) E(a % (b >> 20 | 1)) E(a / 7) E(sa / 24) E(sa % 1000) E(sa / (sb >> 9 | 1 << 4 | 1) / 2)
  E(u64{a} * b >> 32) E(i64{sa} * sb >> 32) E(u64{a} * b + q) E(u64(i64{sa} * sb) + q)
  E((a & 0xFFFFFF) * (b & 0xFFFFFF) + c) E(u32(i64{sa >> 8} * (sb >> 8))) E(u64{a >> 8} * (b >> 8))
  E(a & ~b) E(a | ~b) E(~(a ^ b)) E(~(a & b)) E((a & b) | c) E((a & b) | (~a & c)) E(a ^ b ^ c) E((a | b) ^ (b & c))
  E((a ^ b) + c) E((a << 3) + b) E((a + b) << 2) E(a << 5 | b) E(a << b % 32) E(a >> b % 32) E(sa >> b % 32)
  E(a >> 7 & 0x1FF) E(i32(a << 9) >> 20) E(a >> b % 32 & ((1U << c % 32) - 1)) E(a | 1U << b % 32) E(a & ~0x400U)
  E(__builtin_rotateright32(a, b)) E(__builtin_bswap32(a)) E(__builtin_bitreverse32(a)) E(__builtin_bitreverse64(p))
  E(__builtin_popcount(a)) E(__builtin_popcountll(p)) E(a ? __builtin_clz(a) : 32) E(a ? __builtin_ctz(a) : -1)
  E(p ? __builtin_clzll(p) : 64) E(p ? __builtin_ctzll(p) : 64) E(sa < 0 ? -a : a)
  E(a < b ? a : b) E(sa > sb ? sa : sb) E(sa < -5 ? -5 : sa > 99 ? 99 : sa) E(a == b ? c : ~c) E(sa <= -300 ? b : c)
  E(__builtin_elementwise_min(__builtin_elementwise_min(sa, sb), sc)) E(__builtin_elementwise_max(__builtin_elementwise_min(a, b), c))
  E(__builtin_elementwise_add_sat(a, b)) E(__builtin_elementwise_sub_sat(a, b)) E(__builtin_elementwise_add_sat(sa, sb))
  E(__builtin_elementwise_sub_sat(sa, sb)) E(a + (b < c)) E(a - (sb >= sc)) E(a > 40000 && (b & 16))
  E(p + q) E(p - q) E(p * q) E(p - 1000) E(p + 0x80000000) E(p & 0xFFFFFFFF80000000) E(p + 0x123456789ABC) E((p << 2) + q)
  E(p << c % 64) E(p >> c % 64) E(sp >> c % 64) E(p / (q >> c % 64 | 1)) E(sp % (sq >> 20 | 16) / 3) E(p < q) E(sp >= sq) E(sp < -100000)
  E(sp < sq ? sp : sq) E(p >> 13 & 0xFFFFFFFFFF) E(i64{i8(a)}) E(i8(a >> 8) + i16(b >> 16)) E(u8(a >> 16) * u8(b))
  E(u16(ha + hb)) E(u16(ha - hb)) E(u16(u32{ha} * hb + c)) E(u16(ha << hb % 16)) E(i16(sha >> hb % 16)) E(sha < shb) E(ha > hb ? ha : hb)
  E(u32{ha} | u32{hb} << 16) E((a & 0xFFFF0000) | b >> 16) E((a & 0xFF00FF) | (b >> 8 & 0xFF00) | c << 24)
  E(pa + pb) E(pa - pb.yx) E(pa * pb + 3) E(pa << (pb & 15)) E(as<Pair<i16>>(a) >> 3) E(__builtin_elementwise_max(pa, pb))
  E(__builtin_elementwise_add_sat(pa, pb)) E(__builtin_elementwise_sub_sat(as<Pair<i16>>(a), as<Pair<i16>>(b)))
  E(x + y) E(x - y) E(-x * __builtin_fabsf(y)) E(x / y) E(1.0F / x) E(__builtin_sqrtf(x)) E(x * 0.5F + 3.25F)
  E(__builtin_fmaf(x, y, z)) E(__builtin_fmaf(x, 1.7F, z)) E(__builtin_fmaf(x, y, 1.7F)) E(__builtin_copysignf(x, y))
  E(__builtin_fminf(qx, 2.0F)) E(__builtin_fmaxf(__builtin_fminf(qx, 6.0F), -6.0F)) E(__builtin_elementwise_maximum(x, y))
  E(__builtin_floorf(x)) E(__builtin_ceilf(x)) E(__builtin_truncf(x)) E(__builtin_rintf(x)) E(__builtin_roundf(x))
  E(__builtin_ldexpf(x, sb % 300)) E(x < y) E(!(x >= y)) E(x == y) E(x != y) E(x > z ? b : c) E(__builtin_isinf(x))
  E(__builtin_isnormal(x)) E(__builtin_isunordered(x, y)) E(__builtin_islessgreater(x, y))
  E(float(a)) E(float(sa)) E(float(u8(a >> 8))) E(float(p)) E(float(sp))
  E(__builtin_fabsf(x) < 2e9F ? i32(x) : 0) E(x >= 0 && x < 4e9F ? u32(x) : 0) E(__builtin_fabsf(x) < 9e18F ? i64(x) : 0)
  E(fx + fy) E(fx * fy.yx) E(fx - 2.0F) E(__builtin_elementwise_fma(fx, fy, -fx.yy))
  E(f16(x)) E(float(hx)) E(float(hy) * x) E(__builtin_fmaf(hx, y, hy)) E(f16(hx + hy)) E(f16(hx * hy)) E(f16(hx - f16(2)))
  E(hx < hy) E(f16(sha)) E(__builtin_convertvector(fx, Pair<f16>)) E(Pair<f16>(px + py)) E(Pair<f16>(px * -py.yx))
  E(x != x ? 0 : toBf16(x)) E(x != x || y != y ? 0 : toBf16(x) | u32{toBf16(y)} << 16)
  E(dx + dy) E(dx * 3.0) E(__builtin_fma(dx, dy, dx)) E(dx < dy) E(double(x)) E(float(dx)) E(double(sa))
  E(dx / dy) E(__builtin_sqrt(dx)) E(__builtin_floor(dx)) E(double(sp)) E(__builtin_fabs(dx) < 9e18 ? i64(dx) : 0)
  // clang-format on
#undef E
}

#ifdef __AMDGPU__
/// Reads three words for each case, and writes one row of results.
[[gnu::always_inline]] inline void runCase(const u32 *in, u64 *out,
                                           u32 rowLength, u32 index) {
  out += index * rowLength;
  evaluate(in[3 * index], in[3 * index + 1], in[3 * index + 2],
           [&](const char *, u64 result) { *out++ = result; });
}

/// A case for each thread takes vector instructions. A case for each workgroup
/// takes scalar ones, wherever they exist.
extern "C"
    [[clang::amdgpu_kernel, gnu::flatten, gnu::visibility("default")]] void
    perThread(const u32 *__restrict in, u64 *__restrict out, u64 rowLength) {
  runCase(in, out, rowLength,
          __builtin_amdgcn_workgroup_id_x() *
                  __builtin_amdgcn_workgroup_size_x() +
              __builtin_amdgcn_workitem_id_x());
}
extern "C"
    [[clang::amdgpu_kernel, gnu::flatten, gnu::visibility("default")]] void
    perWorkgroup(const u32 *__restrict in, u64 *__restrict out, u64 rowLength) {
  runCase(in, out, rowLength, __builtin_amdgcn_workgroup_id_x());
}
#endif

} // namespace expressions

#endif // KERNELGEN_TEST_UNIT_EMULATOR_EXPRESSIONS_H
