//===- Compile.h - From a problem or a file to a bundle ---------*- C++ -*-===//

#ifndef KERNELGEN_DRIVER_COMPILE_H
#define KERNELGEN_DRIVER_COMPILE_H

#include "kernelgen/Model/Problem.h"
#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Target/Target.h"

namespace kernelgen {

struct CompileOptions {
  /// A file of tile ops names its own target, and may leave this empty.
  std::vector<Target> targets;
  /// Builds only this schedule; see parseSchedule.
  std::optional<std::string> schedule;
  /// Builds only the variant that is best for this many rows of a GEMM.
  std::optional<int64_t> rows;
  /// Builds only the variants of attention that serve these lengths.
  std::vector<int64_t> sequenceLengths;
  /// "auto", "fast" or "guarded".
  std::string exp2 = "auto";
  /// Attention runs on a fixed number of workgroups, which loop over the tiles.
  bool persistent = false;
  bool hoistDescriptors = true;
  bool pinSgprs = true;
  int64_t codeObjectVersion = 5;
  /// Listings beside each code object: scheduled ops, LLVM IR before it is
  /// optimised, and assembly.
  bool emitMlir = false, emitLlvm = false, emitIsa = false;
};

/// What writeBundle takes.
struct CompiledBundle {
  Manifest manifest;
  BundleFiles files;
};

CompiledBundle compileProblem(const Problem &problem,
                              const CompileOptions &options);

/// Compiles a file of one problem op, or of kernels in tile ops.
CompiledBundle compileFile(const std::filesystem::path &path,
                           const CompileOptions &options);

} // namespace kernelgen

#endif // KERNELGEN_DRIVER_COMPILE_H
