//===- Compile.h - From a problem or a file to a bundle ---------*- C++ -*-===//

#ifndef KERNELGEN_DRIVER_COMPILE_H
#define KERNELGEN_DRIVER_COMPILE_H

#include "kernelgen/Operation/Guidance.h"
#include "kernelgen/Operation/Problem.h"
#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Target/Target.h"

#include <functional>
#include <future>

namespace kernelgen {

struct CompileOptions {
  /// A file of tile ops names its own target, and may leave this empty.
  std::vector<Target> targets;
  /// In place of the problem's own.
  std::optional<std::string> schedule;
  bool hoistDescriptors = true;
  bool pinSgprs = true;
  int64_t codeObjectVersion = 5;
  /// Listings beside each code object: scheduled ops, LLVM IR before it is
  /// optimised, and assembly.
  bool emitMlir = false, emitLlvm = false, emitIsa = false;
  /// Asked for each target. The manifest has its problem and generator.
  std::function<std::vector<TunedChoice>(const Problem &, const Manifest &,
                                         const Target &)>
      tuned;
};

/// What writeBundle takes.
struct CompiledBundle {
  Manifest manifest;
  BundleFiles files;
};

CompiledBundle compileProblem(const Problem &problem,
                              const CompileOptions &options);

/// Side by side. Each result is ready, or throws what compileProblem did.
std::vector<std::future<CompiledBundle>>
compileProblems(std::span<const Problem> problems,
                const CompileOptions &options);

/// Compiles a file of one problem op, or of kernels in tile ops.
CompiledBundle compileFile(const std::filesystem::path &path,
                           const CompileOptions &options);

} // namespace kernelgen

#endif // KERNELGEN_DRIVER_COMPILE_H
