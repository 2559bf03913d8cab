//===- Rocm.h - Where ROCm is installed -------------------------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_ROCM_H
#define KERNELGEN_RUNTIME_ROCM_H

#include <filesystem>
#include <vector>

namespace kernelgen {

/// The folders that may hold ROCm's `bin` and `lib`, best first: those that
/// HIP_PATH and ROCM_PATH name, then those in `opt`. Of several versions, the
/// one without a number is the system's choice, and the newest comes next.
std::vector<std::filesystem::path>
rocmFolders(const std::filesystem::path &opt = "/opt");

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_ROCM_H
