//===- ProductPlans.h - Plans for a product, from its selector --*- C++ -*-===//

#ifndef KERNELGEN_KIT_PRODUCTPLANS_H
#define KERNELGEN_KIT_PRODUCTPLANS_H

#include "kernelgen/Kit/Planner.h"
#include "kernelgen/Kit/Product.h"
#include "kernelgen/Kit/Selector.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {

using Launches = std::vector<std::string>;

/// Any tile is right for any size, if not as fast.
Selection forAllSizes(const ProductShape &shape, const Schedule &schedule,
                      std::string reason, std::string suffix = "");
Selection givenSchedule(const Target &target, const ProductShape &shape,
                        llvm::StringRef schedule);

/// A plan for each choice, whose kernels `launches` builds.
void addProductPlans(Planner &planner, llvm::StringRef size,
                     llvm::ArrayRef<Selection> choices, ProductKind kind,
                     llvm::function_ref<Launches(const Selection &)> launches);

/// Adds a product's kernel, or with a split its two.
template <typename Build, typename... Args>
void launchProduct(Planner &planner, Launches &launches,
                   const std::string &name, int64_t split, Build build,
                   const Args &...args) {
  if (split == 1)
    return launches.push_back(
        planner.kernel(name, build, args..., Share::Whole));
  std::string stem = strCat(name, "_split", split);
  launches.push_back(planner.kernel(stem, build, args..., Share::Part));
  launches.push_back(
      planner.kernel(stem + "_finish", build, args..., Share::Finish));
}

} // namespace kernelgen

#endif // KERNELGEN_KIT_PRODUCTPLANS_H
