//===- Planner.h - Which kernels serve which calls --------------*- C++ -*-===//

#ifndef KERNELGEN_KIT_PLANNER_H
#define KERNELGEN_KIT_PLANNER_H

#include "kernelgen/Builder/KernelBuilder.h"
#include "kernelgen/Kit/Schedule.h"
#include "kernelgen/Operation/Guidance.h"
#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

/// What an operation's planName function adds its kernels and plans with.
class Planner {
public:
  /// With a `tuned` choice, it adds plans for that choice's calls alone, and
  /// ends the names of their kernels with `suffix`.
  Planner(mlir::ModuleOp module, Problem problem,
          std::vector<std::string> avoided, const TunedChoice *tuned = nullptr,
          std::string suffix = "");

  template <typename Fields>
  const Fields &problem() const {
    return solved.as<Fields>();
  }
  const Target &target() const { return gpu; }
  std::span<const TensorSpec> tensors() const { return tensorSpecs; }
  /// The "MxN" of tiles that have been found to spill.
  const std::vector<std::string> &avoidedTiles() const { return avoided; }
  bool avoids(const TileSize &tile) const;

  /// Calls `build(site, args...)` unless an earlier plan has that kernel, and
  /// returns its name.
  template <typename Build, typename... Args>
  std::string kernel(const std::string &name, Build build,
                     const Args &...args) {
    Site site{module, name + suffix, tensorSpecs, scalars};
    if (!module.lookupSymbol(site.name))
      build(site, args...);
    return site.name;
  }

  /// The runtime refuses a call whose size is greater.
  void limit(llvm::StringRef size, int64_t max);
  /// A call takes the first plan whose `when` holds, and runs its kernels in
  /// order. `inspect` shows the reason.
  void plan(llvm::StringRef name, const Expr &when,
            llvm::ArrayRef<std::string> kernels, llvm::StringRef reason,
            int64_t tileRows = 0);

private:
  mlir::ModuleOp module;
  Problem solved;
  std::vector<TensorSpec> tensorSpecs;
  std::vector<ScalarSpec> scalars;
  Target gpu;
  mlir::ImplicitLocOpBuilder builder;
  std::vector<std::string> avoided;
  const TunedChoice *tuned;
  std::string suffix;
};

} // namespace kernelgen

#endif // KERNELGEN_KIT_PLANNER_H
