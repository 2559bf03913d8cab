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
    out.resize(x.size());
    for (size_t i = 0; i < x.size(); ++i)
      out[i] = x[i] * factor * (weight[i] + p.unitOffset);
  }

  /// Rows are in turn ordinary, so small that eps counts, too large to square
  /// in fp16, and ruled by their two ends.
  void harden(std::string_view name, int64_t index,
              std::span<float> row) const override {
    // It clamps some codes.
    if (name == "input_scale")
      row[0] = 0.007F;
    for (float &value : row)
      value *= std::array{1.0F, 1e-3F, 1e3F, 1.0F}[index % 4];
    if (index % 4 == 3)
      row.front() = row.back() = 2 * std::sqrt(static_cast<float>(row.size()));
  }

  /// Codes and scales are judged together, by the numbers that they stand for.
  void judge(Invocation &call, const TensorSpec &output,
             const std::function<Rows(int64_t)> &computed,
             Verdict &verdict) const override {
    if (!output.name.starts_with("out_"))
      return RowReference::judge(call, output, computed, verdict);
    int64_t cols = problem.as<RmsNormProblem>().cols;
    if (output.name == "out_codes")
      for (int64_t i = 0; i < call.buffer(output.name).bytes() / cols; ++i)
        judgeCodes(call, i, computed(i), verdict);
  }

private:
  void judgeCodes(Invocation &call, int64_t index, Rows rows,
                  Verdict &verdict) const {
    constexpr double tolerance = 1e-6;
    const auto &p = problem.as<RmsNormProblem>();
    const FormatSpec &format = specOf(p.quantise);
    float given = rows.contains("input_scale") ? rows["input_scale"][0] : 0;
    UncertainRow exact{rows["out"], {}, p.type};
    for (float &value : rows["out"]) {
      exact.errors.push_back(usualSumError * std::abs(value));
      value = roundTo(p.type, value);
    }
    QuantisedRow usual = quantise(format.activations, rows["out"], given);
    StoredRow stored(format, usual);
    call.buffer("out_codes").read(stored.codes, index * p.cols);
    if (!stored.scales.empty())
      call.buffer("out_scales")
          .read(stored.scales, index * stored.scales.size());

    std::vector<float> actual = stored.values(format, given);
    std::vector<float> expected = usual.values();
    std::vector<float> doubts = doubtsOf(format.activations, exact, given);
    for (size_t i = 0; i < actual.size(); ++i)
      if (std::abs(actual[i] - expected[i]) <= doubts[i])
        expected[i] = actual[i];
    verdict.judgeRow("out_codes", index, DataType::F32,
                     std::as_bytes(std::span(actual)), expected, tolerance);
  }
};

} // namespace

std::shared_ptr<Reference> RmsNormProblem::reference() const {
  return std::make_shared<RmsNormReference>(*this);
}

} // namespace kernelgen
