//===- Operation.h - Sorting picks by expert --------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ALIGN_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_ALIGN_OPERATION_H

#include "Operations/Route/Operation.h"

namespace kernelgen {

const Declaration &declareAlign();
void planAlign(Planner &planner);

inline constexpr int64_t maxAlignBlock = 1024;

/// A pick is one token's choice of one expert.
struct AlignProblem {
  int64_t experts = 0;
  int64_t block = 0;

  Parameters parameters() {
    Parameters list;
    list.integer("experts", experts, {1, maxExperts}, "How many experts")
        .required();
    list.integer("block", block, {1, maxAlignBlock},
                 "Pad each expert's picks to a multiple of this")
        .required();
    return list;
  }

  static constexpr auto declaration = declareAlign;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ALIGN_OPERATION_H
