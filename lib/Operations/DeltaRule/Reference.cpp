//===- Reference.cpp - The delta rule and its convolution, plainly --------===//

#include "Reference.h"

#include "kernelgen/Support/Floats.h"

#include <algorithm>

namespace kernelgen {
namespace {

using Numbers = std::vector<float>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// Writes a tensor's rows, and keeps them as they were rounded.
class Input {
public:
  Input() = default;
  Input(Invocation &call, std::string_view name, DataType type, int64_t rows,
        int64_t width, const std::function<float(int64_t, int64_t)> &element)
      : width(width) {
    numbers.reserve(rows * width);
    writeRows(call, name, type, rows, width, [&](int64_t row) {
      for (int64_t col = 0; col < width; ++col)
        numbers.push_back(roundTo(type, element(row, col)));
      return Numbers(numbers.end() - width, numbers.end());
    });
  }

  Row operator[](int64_t row) const {
    return Row(numbers).subspan(row * width, width);
  }

private:
  int64_t width = 0;
  Numbers numbers;
};

struct DeltaInputs {
  DeltaInputs(const DeltaProblem &p, Invocation &call, int64_t tokens,
              Random &random);

  /// The natural logarithm of a row's decay.
  double decayOf(int64_t row, int64_t channel) const;
  Numbers keyRow(const Input &input, int64_t token, int64_t head) const;
  void step(int64_t token, int64_t head, std::span<float> state,
            std::span<float> out) const;
  void normalise(int64_t row, std::span<float> out) const;

  DeltaProblem p;
  Input q, k, v, g, beta, logRates, biases, z, weight;
};

DeltaInputs::DeltaInputs(const DeltaProblem &p, Invocation &call,
                         int64_t tokens, Random &random)
    : p(p) {
  auto noise = [&](int64_t, int64_t) { return random.between(-2, 2); };
  // Keys that point one way make each token of a chunk depend on all before it.
  Numbers common(p.keyDim);
  for (float &x : common)
    x = random.below(2) ? 1 : -1;
  auto nearCommon = [&](int64_t row, int64_t col) {
    float share = row / p.keyHeads / 40 % 2 ? 0.7F : 0.45F;
    float unit = share * common[col] + (1 - share) * random.between(-1, 1);
    return p.l2norm ? unit * (1 + row % 5) : unit / std::sqrt(p.keyDim);
  };
  int64_t keyRows = tokens * p.keyHeads, rows = tokens * p.valueHeads;
  q = {call, "q", p.type, keyRows, p.keyDim, nearCommon};
  k = {call, "k", p.type, keyRows, p.keyDim, nearCommon};
  v = {call, "v", p.type, rows, p.valueDim, noise};

  // Runs of tokens have next to no decay, a usual one, or one that overflows
  // any reciprocal.
  DataType gateType = p.rawGates ? p.type : DataType::F32;
  g = {call, "g", gateType, rows, p.decays(), [&](int64_t row, int64_t col) {
         int64_t kind =
             (row / p.valueHeads / 25 + row % p.valueHeads + col) % 4;
         float strength = std::array{1e-4F, 0.02F, 0.3F, 90.0F}[kind] *
                          random.between(0.1F, 1);
         return p.rawGates ? std::log(std::expm1(double{strength})) : -strength;
       }};
  beta = {call, "beta", gateType, rows, 1, [&](int64_t, int64_t) {
            return p.rawGates ? random.between(-1, 3)
                              : random.between(0.25F, 1);
          }};
  if (p.rawGates) {
    logRates = {call, "a_log", DataType::F32, p.valueHeads, 1, noise};
    biases = {call, "dt_bias", DataType::F32, p.valueHeads, p.decays(), noise};
  }
  if (p.norm) {
    z = {call, "z", p.type, rows, p.valueDim, noise};
    weight = {call, "norm_weight", p.type, 1, p.valueDim, noise};
  }
}

double DeltaInputs::decayOf(int64_t row, int64_t channel) const {
  if (!p.rawGates)
    return g[row][channel];
  int64_t head = row % p.valueHeads;
  double x = g[row][channel] + biases[head][channel],
         rate = std::exp(logRates[head][0]);
  return p.decayBound != 0 ? -p.decayBound * sigmoid(rate * x)
                           : -rate * std::log1p(std::exp(x));
}

Numbers DeltaInputs::keyRow(const Input &input, int64_t token,
                            int64_t head) const {
  Row given = input[token * p.keyHeads + head / p.keyHeadsShare()];
  double length =
      p.l2norm ? std::sqrt(meanSquare(given) * p.keyDim + l2normEps) : 1;
  Numbers row(given.begin(), given.end());
  for (float &x : row)
    x /= length;
  return row;
}

void DeltaInputs::step(int64_t token, int64_t head, std::span<float> state,
                       std::span<float> out) const {
  int64_t row = token * p.valueHeads + head, width = p.valueDim;
  Numbers query = keyRow(q, token, head), key = keyRow(k, token, head);
  Numbers error(v[row].begin(), v[row].end());
  float fade = 0;
  for (int64_t i = 0; i < p.keyDim; ++i) {
    // Subnormal arithmetic is slow.
    if (i < p.decays())
      fade = std::exp(std::max(decayOf(row, i), -50.0));
    for (int64_t j = 0; j < width; ++j)
      error[j] -= key[i] * (state[i * width + j] *= fade);
  }
  float rate = p.rawGates ? sigmoid(beta[row][0]) : beta[row][0];
  for (int64_t i = 0; i < p.keyDim; ++i) {
    float added = rate * key[i], seen = p.scale * query[i];
    for (int64_t j = 0; j < width; ++j)
      out[j] += seen * (state[i * width + j] += added * error[j]);
  }
  if (p.norm)
    normalise(row, out);
}

void DeltaInputs::normalise(int64_t row, std::span<float> out) const {
  double factor = 1 / std::sqrt(meanSquare(out) + p.eps);
  for (size_t j = 0; j < out.size(); ++j)
    out[j] *= factor * weight[0][j] * sigmoid(z[row][j]) *
              (p.normGate == NormGate::Silu ? z[row][j] : 1);
}

class DeltaReference : public SlotReference {
public:
  explicit DeltaReference(const DeltaProblem &p)
      : SlotReference(p, p.slots), p(p) {}

  /// A chunk rounds the operands of two products in a row. Before that it sums
  /// terms in fp16 that mostly cancel.
  Tolerance toleranceFor(const TensorSpec &) const override {
    return {(2 * toleranceOf(p.type) + 6 * toleranceOf(DataType::F16)) *
            (p.valueDim < 32 ? 2 : 1)};
  }

private:
  Rule prepare(Invocation &call, int64_t tokens,
               Random &random) const override {
    auto step = [inputs = DeltaInputs(p, call, tokens, random)](
                    int64_t token, std::span<float> state) {
      const DeltaProblem &p = inputs.p;
      Numbers out(p.valueHeads * p.valueDim);
      int64_t size = p.keyDim * p.valueDim;
      for (int64_t head = 0; head < p.valueHeads; ++head)
        inputs.step(token, head, state.subspan(head * size, size),
                    std::span(out).subspan(head * p.valueDim, p.valueDim));
      return out;
    };
    auto tolerances = [this](int64_t length) {
      Tolerance rounded = toleranceFor({});
      if (length > mostDecodeTokens && !p.slots.keepStates)
        return std::pair(rounded, rounded);
      return std::pair(Tolerance{toleranceOf(p.type) * (p.norm ? 2 : 1)},
                       Tolerance{toleranceOf(DataType::F32)});
    };
    return {std::move(step), tolerances, p.valueHeads};
  }

  DeltaProblem p;
};

class ConvReference : public SlotReference {
public:
  explicit ConvReference(const ConvProblem &p)
      : SlotReference(p, p.slots), p(p) {}

private:
  Rule prepare(Invocation &call, int64_t tokens,
               Random &random) const override {
    auto rowsOf = [&](std::string_view name, int64_t rows) {
      return Input(call, name, p.type, rows, p.channels,
                   [&](int64_t, int64_t) { return random.between(-1.5, 1.5); });
    };
    Input bias = p.bias ? rowsOf("bias", 1) : Input();
    auto step = [this, bias, weight = rowsOf("weight", p.taps),
                 x = rowsOf("x", tokens)](int64_t token,
                                          std::span<float> state) {
      Numbers window(state.begin(), state.end()), out(p.channels);
      window.insert(window.end(), x[token].begin(), x[token].end());
      std::copy(window.begin() + p.channels, window.end(), state.begin());
      for (int64_t i = 0; i < p.channels; ++i) {
        double sum = p.bias ? bias[0][i] : 0;
        for (int64_t tap = 0; tap < p.taps; ++tap)
          sum += weight[tap][i] * window[tap * p.channels + i];
        out[i] = p.silu ? activate(Activation::Silu, sum) : sum;
      }
      return out;
    };
    // A state is a copy.
    return {std::move(step), [this](int64_t) {
              return std::pair(Tolerance{toleranceOf(p.type)}, Tolerance{});
            }};
  }

  ConvProblem p;
};

} // namespace

std::shared_ptr<Reference> DeltaProblem::reference() const {
  return std::make_shared<DeltaReference>(*this);
}

std::shared_ptr<Reference> ConvProblem::reference() const {
  return std::make_shared<ConvReference>(*this);
}

} // namespace kernelgen
