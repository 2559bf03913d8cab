//===- Trial.cpp - Trials on sequences that each have a slot --------------===//

#include "Reference.h"

#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Error.h"

#include <algorithm>
#include <numeric>

namespace kernelgen {
namespace {

CallSizes sizesOf(const Dispatcher &dispatcher, const TrialBatch &batch) {
  return dispatcher.bindSizes({{"tokens", batch.tokens},
                               {"batch", std::ssize(batch.stateIndices)},
                               {"slots", batch.slots}});
}

/// A length below 0 is that of a sequence with no slot. Some rows before and
/// after all sequences are in none, and some slots are unused.
TrialBatch awkwardBatch(std::span<const int64_t> lengths, SlotUse use,
                        Random &random) {
  constexpr int64_t keptStates = 3;
  int64_t count = std::ssize(lengths);
  TrialBatch batch{.slots =
                       count + 1 + (use.keepStates ? count * keptStates : 0),
                   .starts = {1}};
  std::vector<int32_t> unused(batch.slots);
  std::iota(unused.begin(), unused.end(), 0);
  random.shuffle(std::span(unused));
  auto take = [&] {
    int32_t slot = unused.back();
    unused.pop_back();
    return slot;
  };
  batch.tokenSlots = {-1};
  for (int64_t length : lengths) {
    int32_t none = length % 2 != 0 ? -1 : batch.slots;
    batch.fresh.push_back(use.fresh && batch.fresh.size() % 3 == 0 ? 7 : 0);
    batch.stateIndices.push_back(length < 0 ? none : take());
    batch.starts.push_back(batch.starts.back() + std::abs(length));
    // As in a server, the first token's state replaces the one before it.
    for (int64_t i = 0; use.keepStates && i < std::abs(length); ++i)
      batch.tokenSlots.push_back(i == 0 ? batch.stateIndices.back()
                                 : i + keptStates < std::abs(length) ? none
                                                                     : take());
  }
  batch.tokens = batch.starts.back() + 2;
  batch.tokenSlots.resize(batch.tokens, -1);
  return batch;
}

/// Each sequence has the slot of its number.
TrialBatch evenBatch(int64_t count, int64_t length) {
  TrialBatch batch{.tokens = count * length, .slots = count, .starts = {0}};
  for (int32_t i = 0; i < count; ++i) {
    batch.starts.push_back((i + 1) * length);
    batch.stateIndices.push_back(i);
    batch.fresh.push_back(0);
    batch.tokenSlots.resize((i + 1) * length, i);
  }
  return batch;
}

const TensorSpec &specOf(const Program &program, std::string_view name) {
  return *std::ranges::find(program.dispatcher().tensors(), name,
                            &TensorSpec::name);
}

} // namespace

void SlotReference::verify(Verifier &v) const {
  // Decode steps with drafts, and prompts on both sides of a chunk's edge.
  const std::vector<std::vector<int64_t>> cases{{1, 0, -2, 2, 1, 5, -1, 0},
                                                {17, 1, 0, 64, -19, 16, 133}};
  bool wasTried = false;
  for (const std::vector<int64_t> &lengths : cases) {
    TrialBatch batch = awkwardBatch(lengths, use, v.random);
    CallSizes sizes = sizesOf(v.dispatcher, batch);
    // A plan for larger batches is made to take the last.
    if (!v.serves(sizes) && (wasTried || &lengths != &cases.back()))
      continue;
    wasTried = true;
    for (bool withGaps : {true, false}) {
      Trial &trial = v.addTrial(sizes);
      trial.verdict = run(v.program, batch, v.random,
                          withGaps ? v.withGaps(trial) : v.optionsFor(trial));
      if (&lengths == &cases.back())
        break;
    }
  }
}

CallContents SlotReference::contentsOf(const Dispatcher &dispatcher,
                                       const Workload &workload) const {
  checkBatch(workload);
  if (workload.size > maxRecurrentTokens / workload.batch)
    badInput("the size is ", workload.size,
             "; in this batch it must be at most ",
             maxRecurrentTokens / workload.batch);
  TrialBatch batch = evenBatch(workload.batch, workload.size);
  CallContents contents{
      sizesOf(dispatcher, batch),
      {{"cu_seqlens", batch.starts}, {"state_indices", batch.stateIndices}}};
  if (use.keepStates)
    contents.indices["token_slots"] = batch.tokenSlots;
  return contents;
}

Verdict SlotReference::check(const Program &program,
                             const CallContents &contents,
                             Random &random) const {
  int64_t count = std::max<int64_t>(contents.size("batch"), 1);
  return run(program, evenBatch(count, contents.size("tokens") / count), random,
             {});
}

Verdict SlotReference::run(const Program &program, const TrialBatch &batch,
                           Random &random,
                           const InvocationOptions &options) const {
  Invocation call(program, sizesOf(program.dispatcher(), batch), options);
  writeAll<int32_t>(call, "cu_seqlens", batch.starts);
  writeAll<int32_t>(call, "state_indices", batch.stateIndices);
  if (use.fresh)
    writeAll<int32_t>(call, "fresh", batch.fresh);
  if (use.keepStates)
    writeAll<int32_t>(call, "token_slots", batch.tokenSlots);
  Rule rule = prepare(call, batch.tokens, random);

  const TensorSpec &state = specOf(program, "state"),
                   &out = specOf(program, "out");
  RandomMatrix before(state.type, batch.slots, widthOf(state), 0.5, random);
  writeRows(call, "state", state.type, batch.slots, widthOf(state),
            [&](int64_t slot) {
              auto user = std::ranges::find(batch.stateIndices, slot);
              std::vector<float> row(before.row(slot).begin(),
                                     before.row(slot).end());
              if (user != batch.stateIndices.end() &&
                  batch.fresh[user - batch.stateIndices.begin()])
                std::ranges::fill(row, NAN);
              return row;
            });
  checkBytes(call, "out", batch.tokens * widthOf(out) * bytesOf(out.type));
  auto untouched = call.buffer("state").readAll<std::byte>();

  Verdict verdict;
  if (!runCall(call, verdict))
    return verdict;
  auto states = call.buffer("state").readAll<std::byte>();
  auto rows = call.buffer("out").readAll<std::byte>();
  auto judge = [&](const TensorSpec &tensor, std::span<const std::byte> all,
                   int64_t index, Row expected, Tolerance tolerance) {
    int64_t width = std::ssize(expected) / rule.parts,
            bytes = width * bytesOf(tensor.type);
    for (int64_t part = 0, row = index * rule.parts; part < rule.parts;
         ++part, ++row)
      verdict.judgeRow(tensor.name, row, tensor.type,
                       all.subspan(row * bytes, bytes),
                       expected.subspan(part * width, width), tolerance.error,
                       tolerance.leastScale);
  };
  auto isSlot = [&](int64_t slot) { return slot >= 0 && slot < batch.slots; };
  std::vector<bool> ran(batch.tokens);
  for (size_t i = 0; i < batch.stateIndices.size(); ++i) {
    int64_t slot = batch.stateIndices[i], first = batch.starts[i],
            end = batch.starts[i + 1];
    if (!isSlot(slot))
      continue;
    auto [ofRows, ofStates] = rule.tolerances(end - first);
    std::vector<float> held(widthOf(state));
    if (!batch.fresh[i])
      std::ranges::copy(before.row(slot), held.begin());
    for (int64_t token = first; token < end; ++token) {
      judge(out, rows, token, rule.step(token, held), ofRows);
      ran[token] = true;
      int64_t to = use.keepStates ? batch.tokenSlots[token] : slot;
      bool isReplaced = token + 1 < end &&
                        (!use.keepStates || batch.tokenSlots[token + 1] == to);
      if (isReplaced || !isSlot(to))
        continue;
      judge(state, states, to, held, ofStates);
      int64_t bytes = widthOf(state) * bytesOf(state.type);
      std::copy_n(&states[to * bytes], bytes, &untouched[to * bytes]);
    }
  }
  for (int64_t token = 0; token < batch.tokens; ++token)
    if (!ran[token])
      judge(out, rows, token, std::vector<float>(widthOf(out)), {0, 1});
  if (states != untouched)
    verdict.fail("a slot changed that no token writes");
  return verdict;
}

} // namespace kernelgen
