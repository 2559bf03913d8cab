// Ways to pass data between workgroups, right and weakened. RaceTest.cpp builds
// this as C++ with no library.

using u32 = unsigned;
using Word = u32 [[clang::address_space(1)]];
constexpr u32 threads = 128, workgroups = 4;
constexpr int relaxed = __ATOMIC_RELAXED, acquire = __ATOMIC_ACQUIRE,
              release = __ATOMIC_RELEASE, both = __ATOMIC_ACQ_REL;
constexpr int device = __MEMORY_SCOPE_DEVICE, group = __MEMORY_SCOPE_WRKGRP,
              system = __MEMORY_SCOPE_SYSTEM;

using SharedWord = u32 [[clang::address_space(3)]];
[[clang::loader_uninitialized]] static SharedWord answer;

static u32 thread() { return __builtin_amdgcn_workitem_id_x(); }

static void synchronize() {
  __builtin_amdgcn_fence(release, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(acquire, "workgroup");
}

/// Thread 0 acts for the workgroup, as is usual in HIP.
template <typename Act>
static u32 once(Act act) {
  synchronize();
  if (thread() == 0)
    answer = act();
  synchronize();
  return answer;
}

/// Thread 0 does its part last, so that the barrier's own waits cannot stand in
/// for the release.
template <typename Act>
static u32 addAndThen(Word *parts, Act act) {
  if (thread() != 0)
    ++parts[thread()];
  return once([&] {
    ++parts[0];
    return act();
  });
}

/// Each workgroup posts a message, and reads those that it finds posted.
template <int Write, int WriteScope, int Read, int ReadScope>
static void message(Word *data, Word *flags, Word *out) {
  u32 self = __builtin_amdgcn_workgroup_id_x(), sum = 0;
  addAndThen(data + self * threads, [&] {
    __scoped_atomic_store_n(&flags[self], 1, Write, WriteScope);
    return 0;
  });
  for (u32 other = 0; other < workgroups; ++other)
    if (once([&] {
          return __scoped_atomic_load_n(&flags[other], Read, ReadScope);
        }))
      sum += data[other * threads + thread()];
  out[self * threads + thread()] = sum;
}

/// The last to arrive adds up all the parts.
template <int Order, int Scope, bool Resets = true>
static void counter(Word *data, Word *count, Word *out) {
  if (addAndThen(data + __builtin_amdgcn_workgroup_id_x() * threads, [&] {
        return __scoped_atomic_fetch_add(count, 1, Order, Scope);
      }) != workgroups - 1)
    return;
  u32 sum = 0;
  for (u32 other = 0; other < workgroups; ++other)
    sum += data[other * threads + thread()];
  out[thread()] = sum;
  if (Resets && thread() == 0)
    *count = 0;
}

/// Each workgroup updates the same data, under a lock.
template <int Lock, int Unlock, int Scope>
static void locked(Word *data, Word *lock, Word *) {
  once([&] {
    while (__scoped_atomic_exchange_n(lock, 1, Lock, Scope))
      continue;
    return 0;
  });
  addAndThen(
      data, [&] { return __scoped_atomic_exchange_n(lock, 0, Unlock, Scope); });
}

/// Each workgroup waits until all have arrived, and `More` more.
template <u32 More>
static void meeting(Word *data, Word *count, Word *out) {
  u32 self = __builtin_amdgcn_workgroup_id_x();
  data[self * threads + thread()] = self;
  once([&] {
    __scoped_atomic_fetch_add(count, 1, release, device);
    while (__scoped_atomic_load_n(count, acquire, device) < workgroups + More)
      continue;
    return 0;
  });
  out[self * threads + thread()] = data[(self ^ 1) * threads + thread()];
}

#define KERNEL(name, ...)                                                      \
  extern "C" [[clang::amdgpu_kernel, gnu::visibility("default")]] void name(   \
      Word *data, Word *flags, Word *out) {                                    \
    __VA_ARGS__(data, flags, out);                                             \
  }

KERNEL(message, message<release, device, acquire, device>)
KERNEL(messageInSystem, message<release, system, acquire, system>)
KERNEL(messageRelaxedWrite, message<relaxed, device, acquire, device>)
KERNEL(messageRelaxedRead, message<release, device, relaxed, device>)
KERNEL(messageNarrowWrite, message<release, group, acquire, device>)
KERNEL(messageNarrowRead, message<release, device, acquire, group>)

KERNEL(counter, counter<both, device>)
KERNEL(counterInSystem, counter<both, system>)
KERNEL(counterNoRelease, counter<acquire, device>)
KERNEL(counterNoAcquire, counter<release, device>)
KERNEL(counterRelaxed, counter<relaxed, device>)
KERNEL(counterNarrow, counter<both, group>)
KERNEL(dirtyCounter, counter<both, device, false>)

KERNEL(lock, locked<acquire, release, device>)
KERNEL(lockNoAcquire, locked<relaxed, release, device>)
KERNEL(lockNoRelease, locked<acquire, relaxed, device>)
KERNEL(lockNarrow, locked<acquire, release, group>)

KERNEL(meet, meeting<0>)
KERNEL(meetTooMany, meeting<1>)
