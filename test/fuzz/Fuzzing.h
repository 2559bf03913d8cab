//===- Fuzzing.h - What the fuzzers share -----------------------*- C++ -*-===//

#ifndef KERNELGEN_TEST_FUZZ_FUZZING_H
#define KERNELGEN_TEST_FUZZ_FUZZING_H

#include "kernelgen/Support/Error.h"

namespace kernelgen {

/// Returns whether `function` succeeded. An internal error, or any exception
/// but ours, goes on to crash the fuzzer.
template <typename Function>
bool succeedsOrRefuses(Function function) {
  try {
    function();
    return true;
  } catch (const Error &error) {
    if (error.kind() == ErrorKind::Internal)
      throw;
    return false;
  }
}

} // namespace kernelgen

#endif // KERNELGEN_TEST_FUZZ_FUZZING_H
