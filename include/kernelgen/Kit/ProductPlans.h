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

/// The tile and any split, as the names of kernels have them.
std::string nameOf(const Schedule &schedule);

/// A plan for each choice, whose kernels `launches` builds.
void addProductPlans(Planner &planner, llvm::ArrayRef<Selection> choices,
                     ProductKind kind,
                     llvm::function_ref<Launches(const Selection &)> launches);

} // namespace kernelgen

#endif // KERNELGEN_KIT_PRODUCTPLANS_H
