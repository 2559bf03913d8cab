//===- Conv.cpp - The short causal convolution ----------------------------===//
//
// A thread takes a few channels along a run of tokens, and keeps the last
// inputs in its registers.
//
//===----------------------------------------------------------------------===//

#include "Batch.h"

#include "kernelgen/Kit/Activation.h"
#include "kernelgen/Kit/Planner.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

using enum DataType;

constexpr int64_t convThreads = 128, vector = 8, width = convThreads * vector;
/// A prompt is cut into runs, in which so many tokens are loaded at once.
constexpr int64_t runLength = 32, tokensInFlight = 8;

class ConvBuilder : public KernelBuilder {
public:
  ConvBuilder(const Site &site, const ConvProblem &p, bool inRuns)
      : KernelBuilder(site, site.wavesOf(convThreads)), p(p), inRuns(inRuns),
        batch(*this, p.slots), x(tensor("x")), out(tensor("out")),
        line(coalesced({1, width}, vector)), col(blockId(1) * width) {
    Memory taps = tensor("weight").matrix(p.taps, p.channels);
    for (int64_t tap = 0; tap < p.taps; ++tap)
      weights.push_back(load(taps, tap));
    bias = p.bias ? load(tensor("bias").array(p.channels), 0) : Val(0.0);

    Expr runs = inRuns ? Expr::named("tokens") / runLength : 0;
    setGrid({Expr::named("batch") + 1 + runs, divideUp(p.channels, width)});
    batch.visit(
        blockId(0), [&](const Batch::Entry &entry) { addFirstRun(entry); },
        [&](const Sequence &tokens) { clear(tokens); });
    if (Val later = blockId(0) - batch.sequences.count; inRuns)
      when((later > 0) & (batch.sequences.count > 0),
           [&] { addLaterRun(later * runLength); });
  }

private:
  Val load(Memory rows, Val row) const {
    return rows.load(line, row, col, {.colsInside = p.channels % width == 0})
        .to(F32);
  }
  Memory rowsOf(const Tensor &tensor, const Sequence &tokens) const {
    return tensor.view(tokens.outer.to(I64) * tensor.strides[0], tokens.count,
                       p.channels, tensor.strides[0]);
  }
  Memory stateIn(Val slot, Val isWanted) const {
    return batch.stateIn(slot, isWanted, 0, {p.taps - 1, p.channels});
  }
  void storeState(const Vals &window, Val slot, Val isWanted) const {
    Memory state = stateIn(slot, isWanted);
    for (auto [row, inputs] : llvm::enumerate(window))
      state.store(inputs, row, col);
  }

  void clear(const Sequence &tokens) {
    loop(0, tokens.count, 1, [&](Val token) {
      rowsOf(out, tokens).store(constant(F32, 0).broadcast(line), token, col);
    });
  }

  /// Only this run touches the state, so no other workgroup races with it.
  void addFirstRun(const Batch::Entry &entry) {
    Memory inputs = rowsOf(x, entry.tokens);
    Memory state = stateIn(entry.slot, entry.resumes);
    Val count = entry.tokens.count;
    Vals first, last;
    for (int64_t row = 0; row + 1 < p.taps; ++row) {
      first.push_back(load(state, row));
      Val token = count + (row + 1 - p.taps);
      if (!p.slots.keepStates)
        last.push_back(select(token < 0, load(state, count + row),
                              load(inputs, max(token, 0))));
    }
    convolve(entry, constant(I32, 0), first);
    storeState(last, entry.slot, entry.runs);
  }

  /// A run that is not its sequence's first starts at most a run after `token`,
  /// in the same sequence. No two do so for one multiple of the length.
  void addLaterRun(Val token) {
    Batch::Entry entry = batch.at(batch.holderOf(token));
    Val start = roundUp(max(token - entry.tokens.outer, 0), runLength);
    when(entry.runs & (start > 0) & (start < entry.tokens.count), [&] {
      Vals window;
      for (int64_t back = p.taps - 1; back > 0; --back)
        window.push_back(load(rowsOf(x, entry.tokens), start - back));
      convolve(entry, start, window);
    });
  }

  /// `before` holds the inputs that precede `start`.
  void convolve(const Batch::Entry &entry, Val start, const Vals &before) {
    Memory inputs = rowsOf(x, entry.tokens),
           results = rowsOf(out, entry.tokens);
    Val end = entry.tokens.count;
    int64_t step = inRuns ? tokensInFlight : 1;
    auto addTokens = [&](Val token, Vals window) {
      for (int64_t i = 0; i < step; ++i)
        window.push_back(load(inputs, token + i));
      for (int64_t i = 0; i < step; ++i) {
        Val sum = bias;
        for (int64_t tap = 0; tap < p.taps; ++tap)
          sum = fma(weights[tap], window[i + tap], sum);
        results.store(p.silu ? activate(Activation::Silu, sum, 1.0) : sum,
                      token + i, col);
      }
      window.erase(window.begin(), window.begin() + step);
      if (p.slots.keepStates)
        storeState(window, batch.slotAfter(entry, token), entry.runs);
      return window;
    };
    loop(start, inRuns ? min(start + runLength, end) : end, step, before,
         addTokens);
  }

  const ConvProblem &p;
  bool inRuns;
  Batch batch;
  Tensor x, out;
  Layout line;
  Val col, bias;
  Vals weights;
};

void build(const Site &site, const ConvProblem &p, bool inRuns) {
  ConvBuilder(site, p, inRuns);
}

} // namespace

void planCausalConv(Planner &planner) {
  const auto &p = planner.problem<ConvProblem>();
  planner.limit("tokens", maxRecurrentTokens);
  planner.plan("decode", p.slots.keepStates ? 1 : Batch::looksLikeDecode(),
               planner.kernel("causal_conv_steps", build, p, false),
               "each sequence is one run");
  if (!p.slots.keepStates)
    planner.plan("mixed", 1, planner.kernel("causal_conv_runs", build, p, true),
                 "prompts are shared out among workgroups");
}

} // namespace kernelgen
