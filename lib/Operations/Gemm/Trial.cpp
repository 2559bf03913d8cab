//===- Trial.cpp - One product against the reference ----------------------===//

#include "Reference.h"

#include <algorithm>
#include <numeric>

#include "kernelgen/Operation/Recording.h"

namespace kernelgen {
namespace {

/// The inputs give the outputs a deviation of 1. A short row can be far smaller
/// by cancellation, which does not make its rounding errors smaller.
constexpr double leastGemmScale = 1.0 / 16;
/// Keeping and quantising a row costs about as much as this many columns.
constexpr int64_t rowCost = 64;
constexpr OperandFormat int8Rows{Coding::I8, Scaling::Row};

/// What the reference makes of the sample's rows.
struct Expected {
  std::vector<std::vector<float>> rows;
  std::vector<double> doubts;
  double tolerance = 0;
};

class GemmTrial {
public:
  GemmTrial(Invocation &call, const GemmProblem &problem, int64_t m,
            Random &random)
      : call(call), problem(problem), m(m), random(random),
        sample(m, 2 * (problem.n + rowCost) * problem.k, random) {}

  Verdict run(bool withBias) {
    DataType type = problem.resultType();
    RandomMatrix bias(problem.biasType(), 1, problem.n, withBias ? 0.5 : 0,
                      random);
    if (withBias)
      upload("bias", bias, problem.biasType(), 1, problem.n);
    checkBytes(call, "out", m * problem.outCols() * bytesOf(type));
    Expected expected = problem.isInteger() ? prepareIntegers(bias.row(0))
                                            : prepareFloats(bias.row(0));
    expected.doubts.resize(sample.distinct);

    Verdict verdict;
    if (runCall(call, verdict))
      judgeRows(
          call,
          {"out", type, problem.outCols(), expected.tolerance, leastGemmScale,
           [&](int64_t row) { return expected.doubts[sample.sourceOf[row]]; }},
          [&](int64_t row) { return expected.rows[sample.sourceOf[row]]; },
          verdict);
    return verdict;
  }

private:
  void upload(std::string_view name, const RandomMatrix &matrix, DataType type,
              int64_t rows, int64_t columns,
              std::span<const int64_t> sourceOf = {}) {
    checkBytes(call, name, rows * columns * bytesOf(type));
    matrix.upload(call.buffer(name), 0, rows, sourceOf);
  }

  /// Gives the sample's rows as they are multiplied.
  std::vector<std::vector<float>> prepareRows(float staticScale) {
    const FormatSpec &format = specOf(problem.weights);
    auto rows = unevenRows(problem.type, sample.distinct, problem.k, random);
    if (!problem.quantised)
      writeSample(call, "a", problem.type, problem.k, sample, rows);
    if (problem.permuted)
      permute(rows);
    if (!format.activations.isQuantised())
      return rows;
    std::vector<StoredRow> stored;
    for (std::vector<float> &row : rows) {
      QuantisedRow codes = quantise(format.activations, row, staticScale);
      row = codes.values();
      if (problem.quantised)
        stored.emplace_back(format, codes);
    }
    if (problem.quantised) {
      writeStored("a_codes", stored, &StoredRow::codes);
      writeStored("a_scales", stored, &StoredRow::scales);
    }
    return rows;
  }

  void permute(std::vector<std::vector<float>> &rows) {
    std::vector<int32_t> order(problem.k);
    std::iota(order.begin(), order.end(), 0);
    random.shuffle(std::span(order));
    writeAll<int32_t>(call, "b_order", order);
    for (std::vector<float> &row : rows)
      std::ranges::transform(order, row.begin(),
                             [before = row](int32_t i) { return before[i]; });
  }

  void writeStored(std::string_view name, const std::vector<StoredRow> &rows,
                   std::vector<std::byte> StoredRow::*part) {
    std::vector<std::byte> all;
    for (int64_t row : sample.sourceOf)
      std::ranges::copy(rows[row].*part, std::back_inserter(all));
    if (!all.empty())
      writeAll<std::byte>(call, name, all);
  }

  void activateRow(std::vector<float> &row) const {
    int64_t cols = problem.outCols();
    for (int64_t i = 0; i < cols; ++i) {
      if (!problem.outActivation) {
        const Formula &epilogue = Formula::of(problem.epilogue);
        row[i] = problem.gated ? epilogue({row[i], row[cols + i]})
                               : epilogue({row[i]});
        continue;
      }
      auto [gate, up] = gateAndUp(*problem.outActivation, problem.bounds,
                                  row[i], problem.gated ? row[cols + i] : 1);
      row[i] = gate * up;
    }
    row.resize(cols);
  }

  Expected prepareFloats(Row bias) {
    // The sums lie where the activation bends, or where it is clamped.
    double spread = std::clamp(problem.bounds.clamp / 2, 1.0, 8.0);
    RandomWeights b(specOf(problem.weights), problem.type, problem.n, problem.k,
                    spread / std::sqrt(problem.k), random, problem.matrices());
    b.upload(call, "b", 0, problem.n);
    auto a = prepareRows(b.staticScale());
    Expected expected{
        multiplyRows(std::vector<Row>(a.begin(), a.end()), b.rows(), problem.n),
        {},
        toleranceOf(problem.type)};
    auto add = [](std::vector<float> &row, Row addends) {
      std::ranges::transform(row, addends, row.begin(), std::plus());
    };
    for (std::vector<float> &row : expected.rows) {
      add(row, bias);
      if (problem.outActivation || !problem.epilogue.empty())
        activateRow(row);
    }
    if (!problem.residual)
      return expected;
    RandomMatrix residual(problem.type, m, problem.outCols(), 1, random);
    upload("residual", residual, problem.type, m, problem.outCols(),
           sample.sourceOf);
    for (int64_t row = 0; row < sample.distinct; ++row)
      add(expected.rows[row], residual.row(row));
    return expected;
  }

  std::vector<QuantisedRow> prepareCodes() {
    RandomMatrix a(Coding::I8, m, problem.k, random);
    auto scales = RandomMatrix::ofScales(DataType::F32, m, 1,
                                         1 / a.rootMeanSquare(), random);
    upload("a", a, DataType::I8, m, problem.k, sample.sourceOf);
    upload("a_scale", scales, DataType::F32, m, 1, sample.sourceOf);
    std::vector<QuantisedRow> rows(sample.distinct);
    for (size_t row = 0; row < rows.size(); ++row)
      rows[row] = {{a.row(row).begin(), a.row(row).end()},
                   {scales.row(row).front()}};
    return rows;
  }

  /// Also notes how far the result may be from ours.
  std::vector<QuantisedRow> prepareInput(const DoubtMeter &meter,
                                         Expected &expected) {
    int64_t columns = problem.inputCols();
    auto x = unevenRows(*problem.input, sample.distinct, columns, random);
    writeSample(call, "x", *problem.input, columns, sample, x);
    if (problem.rotation || problem.activation != InputActivation::None)
      expected.tolerance = toleranceOf(problem.outType);
    std::vector<QuantisedRow> rows;
    for (const std::vector<float> &given : x) {
      UncertainRow row = plainLinearInput(problem, given);
      rows.push_back(quantise(int8Rows, row.values));
      expected.doubts.push_back(meter(doubtsOf(int8Rows, row)));
    }
    return rows;
  }

  Expected prepareIntegers(Row bias) {
    RandomMatrix b(Coding::I8, problem.n, problem.k, random);
    int64_t count = problem.singleScale ? 1 : problem.n;
    auto pool = RandomMatrix::ofScales(
        DataType::F32, 1, count, 1 / std::sqrt(problem.k) / b.rootMeanSquare(),
        random);
    Row scales = pool.row(0);
    upload("b", b, DataType::I8, problem.n, problem.k);
    writeAll(call, "b_scale", scales);

    std::vector<float> scaled(problem.k);
    auto weights = [&](int64_t row) {
      applyScales(b.row(row), scales.subspan(row % count, 1), scaled);
      return Row(scaled);
    };
    Expected expected;
    for (const QuantisedRow &a :
         problem.input ? prepareInput({weights, problem.n}, expected)
                       : prepareCodes())
      expected.rows.push_back(plainIntegerProduct(a, b.rows(), scales, bias));
    return expected;
  }

  Invocation &call;
  const GemmProblem &problem;
  int64_t m;
  Random &random;
  RowSample sample;
};

} // namespace

Verdict checkGemm(const Program &program, const GemmProblem &problem, int64_t m,
                  bool withBias, Random &random,
                  const InvocationOptions &options) {
  Invocation call(
      program,
      program.dispatcher().bindSizes({{"m", m}, {"has_bias", withBias}}),
      options);
  return GemmTrial(call, problem, m, random).run(withBias);
}

} // namespace kernelgen
