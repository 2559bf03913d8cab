//===- Common.cpp - What the delta rule's kernels share -------------------===//

#include "Kernels.h"

#include "kernelgen/Kit/Activation.h"

#include <bit>
#include <numbers>

namespace kernelgen {
namespace {

using enum DataType;
using std::numbers::ln2, std::numbers::log2e;

/// Nothing of a state outlasts this decay. Stronger ones would leave their
/// running sums too few bits for the weak ones that follow.
constexpr double strongestDecay = -48;

/// log(1 + e^x). A slow decay adds up over many tokens, so where 1 + e^x would
/// lose its bits a series takes over.
Val softplus(Val x) {
  Val power = (x.abs() * -log2e).flushingExp2();
  Val series = power * fma(power, fma(power, 1.0 / 3, -0.5), 1.0);
  return max(x, 0.0) +
         select(power < 1.0 / 64, series, (power + 1.0).log2() * ln2);
}

} // namespace

DeltaBuilder::DeltaBuilder(const Site &site, const DeltaProblem &problem,
                           unsigned waves)
    : KernelBuilder(site, waves), p(problem), batch(*this, problem.slots) {}

int64_t coverOf(int64_t width) {
  return std::max<int64_t>(std::bit_ceil<uint64_t>(width), KeySource::granule);
}

Layout DeltaBuilder::stacked(Point shape, int64_t vector, int64_t strip) const {
  Layout layout;
  Point held{1, 1};
  auto add = [&](TileBits &bits, Axis axis) {
    bits.push_back({axis, log2Of(held[axis])});
    held[axis] *= 2;
  };
  while (held[Col] < vector)
    add(layout.registers, Col);
  while (held[Row] * vector * threads() < shape[Row] * shape[Col])
    add(layout.registers, Row);
  strip = std::max<int64_t>(strip, shape[Col] / waves());
  while (layout.lanes.size() < log2Of(target().arch().waveSize))
    add(layout.lanes, held[Col] < strip ? Col : Row);
  while (layout.waves.size() < log2Of(waves()))
    add(layout.waves, held[Col] < shape[Col] ? Col : Row);
  return layout;
}

Memory DeltaBuilder::keyRows(const Tensor &tensor, const Head &head) const {
  return head.entry.tokens.headOf(tensor, head.number / p.keyHeadsShare(),
                                  p.keyDim);
}

Memory DeltaBuilder::valueRows(const Tensor &tensor, const Head &head) const {
  return head.entry.tokens.headOf(tensor, head.number, p.valueDim);
}

Memory DeltaBuilder::stateOf(const Head &head, Val slot, Val isWanted,
                             int64_t firstRow) const {
  const auto &strides = batch.state.strides;
  return batch.stateIn(slot, isWanted,
                       head.number.to(I64) * strides[1] + strides[2] * firstRow,
                       {p.keyDim - firstRow, p.valueDim});
}

void DeltaBuilder::forTile(int64_t height, int64_t passedOver,
                           llvm::function_ref<void(const Head &, Val)> body) {
  Expr count = Expr::named("batch");
  setGrid(
      {(Expr::named("tokens") / height + count) * (count > 0) * p.valueHeads});
  Val tile = blockId(0) / p.valueHeads;
  Val sequence = batch.sequences.find(*this, tile, height);
  Head head{batch.at(sequence), blockId(0) % p.valueHeads};
  Val row = (tile - batch.sequences.firstTile(sequence, height)) * height;
  Val tokens = head.entry.tokens.count;
  when(head.entry.runs & (tokens > passedOver) & inRange(row, tokens),
       [&] { body(head, row); });
}

DeltaBuilder::Gates::Gates(DeltaBuilder &k)
    : k(k), g(k.tensor("g")), beta(k.tensor("beta")) {
  if (!k.p.rawGates)
    return;
  logRates = k.tensor("a_log");
  biases = k.tensor("dt_bias");
  if (k.p.decayBound != 0)
    bound = k.scalar("decay_bound");
}

Val DeltaBuilder::Gates::columnOf(const Tensor &tensor, const Head &head,
                                  const Layout &layout, Val row) const {
  const Sequence &tokens = head.entry.tokens;
  Val stride = tensor.strides[0];
  return tensor
      .view(tokens.outer.to(I64) * stride + head.number.to(I64), tokens.count,
            1, stride)
      .load(layout.collapsed(Col), row, 0)
      .to(F32);
}

Val DeltaBuilder::Gates::zeroPastEnd(Val gates, const Head &head,
                                     Val row) const {
  return select(k.indices(gates.layout(), Row) + row < head.entry.tokens.count,
                gates, 0.0);
}

Val DeltaBuilder::Gates::decays(const Head &head, const Layout &layout, Val row,
                                Val col) const {
  const DeltaProblem &p = k.p;
  Val x = p.channelDecay ? head.entry.tokens.headOf(g, head.number, p.keyDim)
                               .load(layout, row, col)
                               .to(F32)
                         : columnOf(g, head, layout, row);
  if (p.rawGates) {
    Layout line = x.layout().collapsed(Row);
    Val logRate = logRates->array(p.valueHeads)
                      .load(line.collapsed(Col), 0, head.number, inside);
    Val rate = (logRate * log2e).flushingExp2();
    x = x + biases->view(head.number.to(I64) * p.decays(), 1, p.decays(), 0)
                .load(line, 0, p.channelDecay ? col : 0);
    x = zeroPastEnd((bound ? sigmoid(x * rate) * *bound : softplus(x) * rate) *
                        -1.0,
                    head, row);
  }
  x = x * log2e;
  return select(x < strongestDecay, strongestDecay, x);
}

Val DeltaBuilder::Gates::rates(const Head &head, const Layout &layout,
                               Val row) const {
  Val x = columnOf(beta, head, layout, row);
  return k.p.rawGates ? zeroPastEnd(sigmoid(x), head, row) : x;
}

DeltaBuilder::GatedNorm::GatedNorm(DeltaBuilder &k)
    : k(k), z(k.tensor("z")), weight(k.tensor("norm_weight")),
      eps(k.scalar("eps")) {}

Val DeltaBuilder::GatedNorm::gains(const Head &head, const Layout &layout,
                                   Val row) const {
  Val gate = k.valueRows(z, head).load(layout, row, 0).to(F32);
  Val gain =
      weight.array(k.p.valueDim).load(layout.collapsed(Row), 0, 0).to(F32);
  return k.p.normGate == NormGate::Silu ? activate(Activation::Silu, gate, gain)
                                        : gain * sigmoid(gate);
}

Val DeltaBuilder::GatedNorm::operator()(Val rows, Val gains) const {
  Val x = rows.to(F32);
  return x * fma((x * x).sum(Col), 1.0 / k.p.valueDim, eps).rsqrt() * gains;
}

} // namespace kernelgen
