//===- Verify.h - Checking a bundle against the reference -------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_VERIFY_H
#define KERNELGEN_TOOLS_VERIFY_H

#include <filesystem>

namespace kernelgen {

/// Runs every plan of every target, and prints the report: as one JSON object
/// if `json`. Throws a CheckFailed error, after the report, if any is wrong.
void verifyBundle(const std::filesystem::path &folder, std::ostream &out,
                  bool json = false);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_VERIFY_H
