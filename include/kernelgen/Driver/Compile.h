//===- Compile.h - From a problem or a file to a bundle ---------*- C++ -*-===//

#ifndef KERNELGEN_DRIVER_COMPILE_H
#define KERNELGEN_DRIVER_COMPILE_H

#include "kernelgen/Model/Problem.h"
#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Target/Target.h"

#include <functional>

namespace kernelgen {

/// A schedule that serves some calls in place of the usual one.
struct TunedChoice {
  /// Goes before the names of its plans.
  std::string name;
  Expr when;
  /// These may be empty and "auto".
  std::string schedule, exp2;
  std::string reason;
};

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
  /// Asked for each target. The manifest has its problem and generator.
  std::function<std::vector<TunedChoice>(const Manifest &, const Target &)>
      tuned;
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
