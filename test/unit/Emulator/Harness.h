//===- Harness.h - Runs a few lines of assembly -----------------*- C++ -*-===//

#ifndef KERNELGEN_TEST_UNIT_EMULATOR_HARNESS_H
#define KERNELGEN_TEST_UNIT_EMULATOR_HARNESS_H

#include "Toolchain.h"
#include "kernelgen/Emulator/Emulator.h"

#include <vector>

namespace kernelgen::test {

using Words = std::vector<uint32_t>;

unsigned waveSizeOf(std::string_view arch);
std::string waitForAll(std::string_view arch);

/// A kernel whose code finds the address of `data` in s[4:5], its thread's
/// number in v0, and four times that in v1.
struct Snippet {
  std::string arch;
  std::string code;
  Words data = Words(1024);
  unsigned waves = 1;
  unsigned workgroups = 1;
  unsigned ldsBytes = 4096;
  std::optional<DeviceAddress> place;
  EmulatorOptions options;
  /// More lines for the kernel's descriptor.
  std::string directives;

  /// Returns `data` as the kernel leaves it.
  Words run() const;
  /// Returns each thread's v2 at the end.
  Words resultLanes() const;
  /// Returns the message of the fault, or "(no error)".
  std::string fault(ErrorKind kind = ErrorKind::CheckFailed) const;
};

/// `code` without the one line that contains `text`.
std::string without(std::string code, std::string_view text);

} // namespace kernelgen::test

#endif // KERNELGEN_TEST_UNIT_EMULATOR_HARNESS_H
