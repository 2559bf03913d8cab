//===- Reference.cpp - Softmax, plainly -----------------------------------===//

#include "Operation.h"

#include "kernelgen/Reference/RowReference.h"

#include <limits>

namespace kernelgen {
namespace {

enum class RowKind {
  Level,
  /// By more than f32's exponential can hold.
  Rising,
  Falling,
  /// Only the last two are not -inf.
  LateStart,
  Masked,
  Holes,
  FarBelowZero,
  /// Both ends matter to the sum, however long the row.
  PeaksAtEnds,
  Count
};

void shapeRow(std::span<float> noise, RowKind kind) {
  constexpr float masked = -std::numeric_limits<float>::infinity();
  constexpr float steep = 120;
  auto cols = static_cast<float>(noise.size());
  auto valueAt = [&](size_t col) {
    float value = noise[col];
    switch (kind) {
    case RowKind::Rising:
      return value + steep * col / cols;
    case RowKind::Falling:
      return value - steep * col / cols;
    case RowKind::LateStart:
      return col + 2 < noise.size() ? masked : value;
    case RowKind::Masked:
      return masked;
    case RowKind::Holes:
      return value > 0 ? masked : value;
    case RowKind::FarBelowZero:
      return value - 2 * steep;
    case RowKind::PeaksAtEnds:
      return col == 0 || col + 1 == noise.size() ? std::log(cols) + 2 : value;
    default:
      return value;
    }
  };
  for (size_t col = 0; col < noise.size(); ++col)
    noise[col] = valueAt(col);
}

class SoftmaxReference : public RowReference {
public:
  using RowReference::RowReference;

  void compute(Rows &rows) const override {
    std::vector<double> logits(rows["x"].begin(), rows["x"].end());
    normalize(logits);
    rows["out"].assign(logits.begin(), logits.end());
  }

  void harden(std::string_view, int64_t index,
              std::span<float> row) const override {
    shapeRow(row,
             static_cast<RowKind>(index % static_cast<int>(RowKind::Count)));
  }

  Tolerance ownTolerance(const TensorSpec &output) const override {
    return {output.type == DataType::F32 ? 2e-5 : toleranceOf(output.type)};
  }
};

} // namespace

std::shared_ptr<Reference> SoftmaxProblem::reference() const {
  return std::make_shared<SoftmaxReference>(*this);
}

} // namespace kernelgen
