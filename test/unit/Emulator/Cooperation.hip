// What threads do together, and what needs a stack. CompiledCodeTest.cpp builds
// this as C++ with no library, and says what each row must hold.

using u32 = unsigned;
using Sixteen = u32 __attribute__((ext_vector_type(16)));
constexpr u32 threads = 128;

using SharedWord = u32 [[clang::address_space(3)]];
[[clang::loader_uninitialized]] static SharedWord values[threads];
[[clang::loader_uninitialized]] static SharedWord bins[16];

static void synchronize() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <int Distance>
static u32 fromBelowInRow(u32 x) {
  return __builtin_amdgcn_update_dpp(0U, x, 0x110 + Distance, 15, 15, true);
}

[[gnu::noinline]] static u32 follow(const u32 *anywhere) { return *anywhere; }

[[gnu::noinline]] static u32 gcd(u32 a, u32 b) { return b ? gcd(b, a % b) : a; }

extern "C" [[clang::amdgpu_kernel, gnu::visibility("default")]] void
cooperate(const u32 *in, u32 *out) {
  u32 t = __builtin_amdgcn_workitem_id_x(), x = in[t];
  u32 waveSize = __builtin_amdgcn_wavefrontsize(), lane = t % waveSize;
  auto row = [&](u32 number) { return out + number * threads; };

  values[t] = x;
  if (t < 16)
    bins[t] = 0;
  synchronize();
  row(0)[t] = values[threads - 1 - t];

  __atomic_fetch_add(&bins[x % 16], x, __ATOMIC_RELAXED);
  synchronize();
  row(1)[t] = bins[t % 16];

  u32 sum = x;
  for (u32 step = 1; step < waveSize; step *= 2)
    sum += __builtin_amdgcn_ds_bpermute(4 * (lane ^ step), sum);
  row(2)[t] = sum;

  u32 prefix = x + fromBelowInRow<1>(x);
  prefix += fromBelowInRow<2>(prefix);
  prefix += fromBelowInRow<4>(prefix);
  row(3)[t] = prefix + fromBelowInRow<8>(prefix);

  auto odd = __builtin_amdgcn_ballot_w64(x % 2);
  row(4)[t] = __builtin_popcountll(odd & ((1ULL << lane) - 1));

  u32 multiples[40];
  for (u32 i = 0; i < 40; ++i)
    multiples[i] = x * i;
  row(5)[t] = multiples[x % 40];

  Sixteen sums = x + Sixteen{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  row(6)[t] = sums[__builtin_amdgcn_readfirstlane(in[0]) % 16];

  u32 local = x + 1;
  const u32 *shared = (const u32 *)&values[threads - 1 - t];
  row(7)[t] = follow(t % 3 == 0 ? &in[t] : t % 3 == 1 ? shared : &local);

  row(8)[t] = gcd(x, 5040);

  u32 seen = 0;
  while (!__atomic_compare_exchange_n(&row(9)[t % 4], &seen, seen + x, false,
                                      __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
    continue;

  row(10)[t] = x;
  synchronize();
  ++row(10)[t ^ 64];
  synchronize();
  u32 other = row(10)[t ^ 64];
  synchronize();
  row(10)[t] = other;
}
