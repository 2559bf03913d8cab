//===- Reference.cpp - A product, plainly; its trials and its work --------===//

#include "Reference.h"

#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

/// A problem whose smallest useful run holds more is not verified.
constexpr int64_t maxGemmBytes = int64_t{8} << 30;

class GemmReference : public Reference {
public:
  explicit GemmReference(const GemmProblem &gemm)
      : Reference(gemm), gemm(gemm) {}

  void verify(Verifier &v) const override {
    int64_t wanted = v.tileRows + v.tileRows / 2 + 1;
    int64_t bytes = gemm.n * (gemm.k * bytesOf(gemm.type) +
                              wanted * bytesOf(gemm.resultType()));
    if (bytes > maxGemmBytes)
      badInput("verifying n ", gemm.n, " and k ", gemm.k, " takes ",
               bytes >> 30, " GiB; at most ", maxGemmBytes >> 30,
               " GiB are allowed");
    int64_t cheapRows =
        std::min({Verifier::flopBudget / (2 * gemm.n * gemm.k),
                  Verifier::byteBudget / (gemm.n * bytesOf(gemm.resultType())),
                  Verifier::maxCheapRows});
    auto run = [&](int64_t wantedRows, bool withBias) {
      Trial &trial = v.addTrial({{"has_bias", withBias}}, "m", wantedRows,
                                std::max(cheapRows, wanted));
      int64_t m = trial.sizes["m"];
      trial.coverage.emplace().addRows(m, v.tileRows);
      trial.verdict = checkGemm(v.program, gemm, m, withBias, v.random,
                                v.optionsFor(trial));
    };
    run(wanted, v.hasTensor("bias"));
    run(1, false);
  }

  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override {
    return checkGemm(program, gemm, contents.size("m"), /*withBias=*/false,
                     random, {.pack = contents.sizes.isPacked()});
  }

  std::optional<Coverage> coverageOf(const CallContents &contents,
                                     int64_t tileRows) const override {
    Coverage coverage;
    coverage.addRows(contents.size("m"), tileRows);
    return coverage;
  }

  void addProducts(Stage &stage, Tile tile,
                   const CallContents &contents) const override {
    addProduct(stage, tile, gemm.format(), contents.size("m"), gemm.n, gemm.k);
  }

private:
  GemmProblem gemm;
};

} // namespace

std::shared_ptr<Reference> GemmProblem::reference() const {
  return std::make_shared<GemmReference>(*this);
}

UncertainRow plainLinearInput(const GemmProblem &problem, Row x) {
  bool gated = problem.activation == InputActivation::Swiglu;
  std::vector<double> row(x.begin(), x.end() - (gated ? x.size() / 2 : 0));
  for (size_t i = 0; i < row.size(); ++i) {
    if (gated)
      row[i] = double{activate(Activation::Silu, x[i])} * x[row.size() + i];
    else if (problem.activation == InputActivation::GeluTanh)
      row[i] = activate(Activation::GeluTanh, x[i]);
  }
  // Each factor of the Kronecker power acts on one base-4 digit of the column.
  for (int64_t step = 1; step < problem.rotation; step *= 4) {
    std::vector<double> before = row;
    for (int64_t i = 0; i < std::ssize(row); ++i) {
      int64_t digit = i / step % 4;
      row[i] = 0;
      for (int64_t other = 0; other < 4; ++other)
        row[i] += (digit + other == 3 ? -0.5 : 0.5) *
                  before[i + (other - digit) * step];
    }
  }

  UncertainRow result{{row.begin(), row.end()}, std::vector<float>(row.size())};
  double spread = std::sqrt(meanSquare(result.values));
  if (problem.rotation || problem.activation != InputActivation::None)
    for (size_t i = 0; i < row.size(); ++i)
      result.errors[i] = usualSumError / 8 * (spread + std::abs(row[i]));
  return result;
}

std::vector<float> plainIntegerProduct(const QuantisedRow &a,
                                       const RowSource &b, Row bScales,
                                       Row bias) {
  std::vector<float> out(bias.size());
  for (size_t column = 0; column < out.size(); ++column) {
    Row weights = b(column);
    int32_t sum = 0;
    for (size_t i = 0; i < weights.size(); ++i)
      sum += static_cast<int32_t>(a.codes[i] * weights[i]);
    out[column] = std::fma(static_cast<float>(sum) * a.scales.front(),
                           bScales[column % bScales.size()], bias[column]);
  }
  return out;
}

} // namespace kernelgen
