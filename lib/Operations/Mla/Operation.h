//===- Operation.h - Attention over a latent cache --------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_MLA_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_MLA_OPERATION_H

#include "Operations/PagedAttention/Operation.h"

namespace kernelgen {

const Declaration &declareMla();
void planMla(Planner &planner);

struct MlaProblem : PagedProblem {
  MlaProblem();
  Parameters parameters();

  static constexpr auto declaration = declareMla;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_MLA_OPERATION_H
