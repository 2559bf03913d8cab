//===- Reference.cpp - A product for each head, plainly -------------------===//

#include "Operation.h"

#include "kernelgen/Reference/Verify.h"

namespace kernelgen {
namespace {

/// Outputs have a deviation of 1. A short row can be far smaller by
/// cancellation, which does not make its rounding errors smaller.
constexpr double leastScale = 1.0 / 16;

class HeadGemmReference : public Reference {
public:
  explicit HeadGemmReference(const HeadGemmProblem &p) : Reference(p), p(p) {}

  void verify(Verifier &v) const override {
    int64_t wanted = v.tileRows + v.tileRows / 2 + 1;
    int64_t cheap =
        std::min(Verifier::flopBudget / flopsPerRow(), Verifier::maxCheapRows);
    for (int64_t rows : {wanted, int64_t{1}}) {
      Trial &trial = v.addTrial({}, "m", rows, std::max(cheap, wanted));
      int64_t m = trial.sizes["m"];
      trial.coverage.emplace().addRows(m, v.tileRows);
      trial.verdict = run(v.program, m, v.random,
                          rows > 1 ? v.withGaps(trial) : v.optionsFor(trial));
    }
  }

  Verdict check(const Program &program, const CallContents &contents,
                Random &random) const override {
    return run(program, contents.size("m"), random, {});
  }

  void addProducts(Stage &stage, Tile tile,
                   const CallContents &contents) const override {
    for (int64_t head = 0; head < p.heads; ++head)
      addProduct(stage, tile, Format::Plain, contents.size("m"), p.n, p.k);
  }

private:
  int64_t flopsPerRow() const { return 2 * p.heads * p.n * p.k; }

  Verdict run(const Program &program, int64_t m, Random &random,
              const InvocationOptions &options) const {
    Invocation call(program, program.dispatcher().bindSizes({{"m", m}}),
                    options);
    RowSample sample(m, flopsPerRow(), random);
    auto a = unevenRows(p.type, sample.distinct, p.heads * p.k, random);
    writeSample(call, "a", p.type, p.heads * p.k, sample, a);
    RandomMatrix b(p.type, p.heads * p.n, p.k, 1 / std::sqrt(p.k), random);
    checkBytes(call, "b", p.heads * p.n * p.k * bytesOf(p.type));
    b.upload(call.buffer("b"), 0, p.heads * p.n);
    checkBytes(call, "out", m * p.heads * p.n * bytesOf(p.type));

    std::vector<std::vector<std::vector<float>>> byHead;
    for (int64_t head = 0; head < p.heads; ++head) {
      std::vector<Row> left;
      for (Row row : a)
        left.push_back(row.subspan(head * p.k, p.k));
      byHead.push_back(multiplyRows(
          left, [&](int64_t row) { return b.row(head * p.n + row); }, p.n));
    }
    Verdict verdict;
    if (runCall(call, verdict))
      judgeRows(
          call, {"out", p.type, p.n, toleranceOf(p.type), leastScale},
          [&](int64_t row) {
            return byHead[row % p.heads][sample.sourceOf[row / p.heads]];
          },
          verdict);
    return verdict;
  }

  HeadGemmProblem p;
};

} // namespace

std::shared_ptr<Reference> HeadGemmProblem::reference() const {
  return std::make_shared<HeadGemmReference>(*this);
}

} // namespace kernelgen
