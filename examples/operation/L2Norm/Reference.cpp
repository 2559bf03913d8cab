//===- Reference.cpp - Rows of a given length, plainly --------------------===//

#include "Operation.h"

#include "kernelgen/Reference/RowReference.h"

namespace kernelgen {
namespace {

class L2NormReference : public RowReference {
public:
  using RowReference::RowReference;

  void compute(Rows &rows) const override {
    const std::vector<float> &x = rows["x"];
    double norm = std::sqrt(meanSquare(x) * x.size());
    for (size_t i = 0; i < x.size() && norm > 0; ++i)
      rows["out"][i] = x[i] * problem.as<L2NormProblem>().length / norm;
  }

  void harden(std::string_view, int64_t index,
              std::span<float> row) const override {
    if (index % 3 == 2)
      std::ranges::fill(row, 0);
  }
};

} // namespace

std::shared_ptr<Reference> L2NormProblem::reference() const {
  return std::make_shared<L2NormReference>(*this);
}

} // namespace kernelgen
