//===- SoftmaxTrial.cpp - One softmax against the reference ---------------===//

#include "TrialCall.h"
#include "kernelgen/Support/Floats.h"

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

std::vector<float> makeRow(DataType type, Row noise, RowKind kind) {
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
  std::vector<float> row(noise.size());
  for (size_t col = 0; col < row.size(); ++col)
    row[col] = roundTo(type, valueAt(col));
  return row;
}

TensorLayouts layoutsOf(const SoftmaxProblem &problem,
                        const SoftmaxCase &given) {
  std::array shape{given.rows, problem.cols};
  return {{"x", layOut(problem.type, shape, given.x, 0)},
          {"out", layOut(problem.type, shape, given.out, 1)}};
}

} // namespace

CallSizes sizesOf(const Dispatcher &dispatcher, const SoftmaxProblem &problem,
                  const SoftmaxCase &given) {
  return dispatcher.bindSizes({{"rows", given.rows}},
                              layoutsOf(problem, given));
}

Verdict checkSoftmax(const Program &program, const SoftmaxProblem &problem,
                     const SoftmaxCase &given, Random &random,
                     const Plan *forced) {
  RandomMatrix noise(problem.type, given.rows, problem.cols, 1.5, random);
  auto input = [&](int64_t row) {
    auto kind = static_cast<RowKind>(row % static_cast<int>(RowKind::Count));
    return makeRow(problem.type, noise.row(row), kind);
  };
  Invocation call(program, sizesOf(program.dispatcher(), problem, given),
                  {.forcedPlan = forced, .layouts = layoutsOf(problem, given)});
  writeRows(call, "x", problem.type, given.rows, problem.cols, input);
  checkBytes(call, "out", call.buffer("x").bytes());

  Verdict verdict;
  if (runCall(call, verdict))
    judgeRows(
        call, {"out", problem.type, problem.cols, toleranceOf(problem)},
        [&](int64_t row) { return plainSoftmax(input(row)); }, verdict);
  return verdict;
}

} // namespace kernelgen
