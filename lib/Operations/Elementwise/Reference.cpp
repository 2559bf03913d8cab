//===- Reference.cpp - Steps on single elements, plainly ------------------===//

#include "Operation.h"

#include "kernelgen/Reference/RowReference.h"

namespace kernelgen {
namespace {

class ElementwiseReference : public RowReference {
public:
  using RowReference::RowReference;

  void compute(Rows &rows) const override {
    const auto &p = problem.as<ElementwiseProblem>();
    auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    std::vector<float> &x = rows["x"], &gate = rows["gate"],
                       &residual = rows["residual"], &out = rows["out"];
    double common = p.rowGate ? sigmoid(rows["row_gate"][0]) : 1;
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = softCap(p.scale * x[i], p.softcap) * common *
                   (p.gate ? sigmoid(gate[i]) : 1) +
               (p.residual ? residual[i] : 0);
  }

  /// Some rows lie far out on a cap or a sigmoid.
  void harden(std::string_view name, int64_t index,
              std::span<float> row) const override {
    if (index % 4 == 3 && (name == "x" || name == "gate"))
      for (float &value : row)
        value *= name == "x" ? 50 : 4;
  }

  /// A short row can be far smaller than its terms.
  Tolerance ownTolerance(const TensorSpec &output) const override {
    return {toleranceFor(output).error, 1.0 / 16};
  }
};

} // namespace

std::shared_ptr<Reference> ElementwiseProblem::reference() const {
  return std::make_shared<ElementwiseReference>(*this);
}

} // namespace kernelgen
