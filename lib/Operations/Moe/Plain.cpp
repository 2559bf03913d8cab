//===- Plain.cpp - The experts of a layer, plainly ------------------------===//

#include "Reference.h"

#include "kernelgen/Support/Floats.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// The activation is no steeper there.
double slopeAt(Activation activation, float gate) {
  return activation == Activation::Relu2 ? 2 * std::abs(gate) : 1.13;
}

RowSource rowsFrom(const RowSource &source, int64_t first) {
  return [&source, first](int64_t row) { return source(first + row); };
}

std::vector<float> asMultiplied(const OperandFormat &format, Row row,
                                float staticScale) {
  return format.isQuantised() ? quantise(format, row, staticScale).values()
                              : std::vector(row.begin(), row.end());
}

std::vector<Row> viewsOf(const std::vector<std::vector<float>> &rows) {
  return {rows.begin(), rows.end()};
}

/// The two factors of a hidden value.
std::pair<float, float> factorsOf(const MoeProblem &problem, float gate,
                                  float up) {
  auto limit = static_cast<float>(problem.swigluLimit);
  if (limit == 0)
    return gateAndUp(problem.activation, problem.bounds, gate, up);
  double g = std::min(gate, limit);
  return {g / (1 + std::exp(-1.702 * g)), std::clamp(up, -limit, limit) + 1};
}

/// A hidden value, and how far it moves if each sum is off by `doubt`.
std::pair<double, double> applyFormula(const MoeProblem &problem, double gate,
                                       double up, double doubt) {
  const Formula &formula = Formula::of(problem.actFn);
  auto at = [&](double g, double u) {
    return problem.ungated ? formula({g}) : formula({g, u});
  };
  double value = at(gate, up), error = 0;
  for (double g : {gate - doubt, gate + doubt})
    for (double u : {up - doubt, up + doubt})
      error = std::max(error, std::abs(at(g, u) - value));
  return {value, error};
}

} // namespace

PlainMoe::PlainMoe(const MoeProblem &problem, const MoeInputs &inputs)
    : problem(problem), inputs(inputs) {
  for (size_t token = 0; token < inputs.rowOfToken.size(); ++token)
    for (const Pick &pick : picksOf(token))
      results[pick.place].try_emplace(pick.input);
  for (int64_t place : expertsInUse())
    runExpert(place);
}

std::vector<int64_t> PlainMoe::expertsInUse() const {
  std::vector<int64_t> places;
  for (const auto &[place, rows] : results)
    places.push_back(place);
  return places;
}

std::vector<PlainMoe::Pick> PlainMoe::picksOf(int64_t token) const {
  std::vector<Pick> picks;
  auto add = [&](int64_t expert, float weight) {
    int64_t place = problem.localExperts ? inputs.expertMap[expert] : expert;
    if (place >= 0 && place < problem.heldExperts())
      picks.push_back(
          {place,
           {inputs.rowOfToken[token], problem.weightOnInput ? weight : 1},
           problem.weightOnInput ? 1 : weight});
  };
  for (int64_t pick = token * problem.topK; pick < (token + 1) * problem.topK;
       ++pick)
    if (int32_t id = inputs.ids[pick]; id >= 0 && id < problem.experts)
      add(id, inputs.weights[pick]);
  for (int64_t shared = 0; shared < problem.sharedExperts; ++shared)
    add(problem.experts + shared,
        problem.sharedGate ? inputs.sharedWeights[token] : 1);
  return picks;
}

UncertainRow PlainMoe::finishStage1(int64_t place, std::vector<float> sums,
                                    float weight) const {
  for (float &sum : sums)
    sum *= weight;
  double spread = std::sqrt(meanSquare(sums));
  if (problem.biases)
    std::ranges::transform(sums, inputs.w1Bias(place), sums.begin(),
                           std::plus());
  UncertainRow hidden{.type = problem.type};
  for (int64_t i = 0; i < problem.inter; ++i) {
    int64_t first = problem.interleaved ? 2 * i : i;
    int64_t second = first + (problem.interleaved ? 1 : problem.inter);
    if (!problem.actFn.empty()) {
      auto [value, error] =
          applyFormula(problem, sums[first], problem.ungated ? 0 : sums[second],
                       inputs.sumError * spread);
      hidden.values.push_back(value);
      hidden.errors.push_back(error);
      continue;
    }
    auto [gate, up] =
        factorsOf(problem, sums[first], problem.ungated ? 1 : sums[second]);
    double slope = slopeAt(problem.activation, sums[first]);
    hidden.values.push_back(gate * up);
    hidden.errors.push_back(inputs.sumError * spread *
                            (slope * std::abs(up) + std::abs(gate)));
  }
  return hidden;
}

void PlainMoe::runExpert(int64_t place) {
  const OperandFormat &format = specOf(problem.format).activations;
  std::vector<std::vector<float>> rows;
  for (const auto &[input, result] : results[place])
    rows.push_back(
        asMultiplied(format, inputs.x(input.first), inputs.staticScales[0]));
  int64_t w1Rows = problem.matrices() * problem.inter;
  rows =
      multiplyRows(viewsOf(rows), rowsFrom(inputs.w1, place * w1Rows), w1Rows);

  RowSource w2 = rowsFrom(inputs.w2, place * problem.hidden);
  std::optional<DoubtMeter> meter;
  if (format.isQuantised())
    meter.emplace(w2, problem.hidden);
  auto row = rows.begin();
  for (auto &[input, result] : results[place]) {
    UncertainRow hidden = finishStage1(place, std::move(*row), input.second);
    if (meter)
      result.doubt = (*meter)(doubtsOf(format, hidden, inputs.staticScales[1]));
    for (float &value : hidden.values)
      value = roundTo(problem.type, value);
    *row++ = asMultiplied(format, hidden.values, inputs.staticScales[1]);
  }

  rows = multiplyRows(viewsOf(rows), w2, problem.hidden);
  row = rows.begin();
  for (auto &[input, result] : results[place]) {
    result.row = std::move(*row++);
    if (problem.biases)
      std::ranges::transform(result.row, inputs.w2Bias(place),
                             result.row.begin(), std::plus());
  }
}

std::vector<float> PlainMoe::row(int64_t token) const {
  std::vector<float> sum(problem.hidden);
  for (const auto &[place, input, weight] : picksOf(token)) {
    const std::vector<float> &result = results.at(place).at(input).row;
    for (size_t i = 0; i < sum.size(); ++i)
      sum[i] += roundTo(problem.type, result[i] * weight);
  }
  return sum;
}

double PlainMoe::doubt(int64_t token) const {
  // Picks that repeat an expert err alike, and the others independently.
  std::map<int64_t, double> byPlace;
  for (const auto &[place, input, weight] : picksOf(token))
    byPlace[place] += results.at(place).at(input).doubt * std::abs(weight);
  double total = 0;
  for (const auto &[place, part] : byPlace)
    total = std::hypot(total, part);
  return total;
}

} // namespace kernelgen
