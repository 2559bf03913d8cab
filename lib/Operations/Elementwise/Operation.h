//===- Operation.h - Steps on single elements -------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_OPERATIONS_ELEMENTWISE_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_ELEMENTWISE_OPERATION_H

#include "kernelgen/Operation/Format.h"
#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareElementwise();
void planElementwise(Planner &planner);

struct ElementwiseProblem {
  DataType type = DataType::BF16;
  int64_t cols = 0;
  double scale = 1, softcap = 0;
  bool gate = false, rowGate = false, residual = false;

  Parameters parameters() {
    using enum DataType;
    Parameters list;
    list.integer("cols", cols, {1, maxRowLength}, "Elements in a row")
        .required();
    list.type("dtype", type, {F32, BF16, F16}, "Of every tensor");
    list.positive("scale", scale, "Multiplies x");
    list.positive("softcap", softcap, "A scaled x becomes X tanh(x / X)")
        .orNone();
    list.flag("gate", gate, "Multiply by the sigmoid of the tensor gate");
    list.flag("row_gate", rowGate, "Likewise, with one logit for each row");
    list.flag("residual", residual, "Add the tensor residual last");
    return list;
  }

  static constexpr auto declaration = declareElementwise;
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ELEMENTWISE_OPERATION_H
