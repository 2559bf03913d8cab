//===- HostCpu.h - Uses the host's wider vectors, if any --------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_HOSTCPU_H
#define KERNELGEN_LIB_EMULATOR_HOSTCPU_H

namespace kernelgen::emu {

#ifdef __x86_64__
template <auto Function, typename... Parameters>
[[gnu::target("avx2,fma,bmi2,popcnt"),
  gnu::flatten]] void withAvx2(Parameters... arguments) {
  Function(arguments...);
}

template <auto Function, typename... Parameters>
auto chooseBuild(void (*portable)(Parameters...)) {
  __builtin_cpu_init();
  bool hasAvx2 = __builtin_cpu_supports("avx2") &&
                 __builtin_cpu_supports("fma") &&
                 __builtin_cpu_supports("bmi2");
  return hasAvx2 ? withAvx2<Function, Parameters...> : portable;
}
#endif

/// The build of `Function` that is fastest here. All give the same bits. What
/// it calls gains only if it is inlined.
template <auto Function>
auto forThisHost() {
#ifdef __x86_64__
  return chooseBuild<Function>(Function);
#else
  return Function;
#endif
}

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_HOSTCPU_H
