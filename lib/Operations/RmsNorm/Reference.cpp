//===- Reference.cpp - Root-mean-square normalisation, plainly ------------===//

#include "Operation.h"

#include "kernelgen/Reference/RowReference.h"
#include "kernelgen/Support/Floats.h"

namespace kernelgen {
namespace {

class RmsNormReference : public RowReference {
public:
  using RowReference::RowReference;

  void compute(Rows &rows) const override {
    const auto &p = problem.as<RmsNormProblem>();
    std::vector<float> x = rows["x"];
    if (p.residual) {
      for (size_t i = 0; i < x.size(); ++i)
        x[i] = roundTo(p.type, x[i] + rows["residual"][i]);
      rows["residual"] = x;
    }
    double factor = 1 / std::sqrt(meanSquare(x) + p.eps);
    std::vector<float> &out = rows["out"], &weight = rows["weight"];
    for (size_t i = 0; i < x.size(); ++i)
      out[i] = x[i] * factor * (weight[i] + p.unitOffset);
  }

  /// Rows are in turn ordinary, so small that eps counts, too large to square
  /// in fp16, and ruled by their two ends.
  void harden(std::string_view, int64_t index,
              std::span<float> row) const override {
    for (float &value : row)
      value *= std::array{1.0F, 1e-3F, 1e3F, 1.0F}[index % 4];
    if (index % 4 == 3)
      row.front() = row.back() = 2 * std::sqrt(static_cast<float>(row.size()));
  }
};

} // namespace

std::shared_ptr<Reference> RmsNormProblem::reference() const {
  return std::make_shared<RmsNormReference>(*this);
}

} // namespace kernelgen
