//===- Operation.h - A product for each head --------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_HEADGEMM_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_HEADGEMM_OPERATION_H

#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareHeadGemm();
void planHeadGemm(Planner &planner);

/// out[:, h] = a[:, h] b[h]^T.
struct HeadGemmProblem {
  DataType type = DataType::BF16;
  int64_t heads = 0, n = 0, k = 0;
  std::string schedule;

  Parameters parameters();

  static constexpr auto declaration = declareHeadGemm;
  void check() const;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_HEADGEMM_OPERATION_H
